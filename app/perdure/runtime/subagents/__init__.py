"""Agents within an execution: delegates, handoffs, and the steps of flows and workflows.

They share their execution's journal, budget and inbox. Start at `runner.py`.
"""

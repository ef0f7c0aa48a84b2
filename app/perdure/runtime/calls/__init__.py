"""Calling an action durably: policy, approval, intent, tries, and unknown outcomes.

Start at `call.py`. Every action of every kind of execution takes that one path.
"""

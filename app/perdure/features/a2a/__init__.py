"""Executions as the tasks of the A2A protocol, and their push notifications."""

"""Announcing executions' events to a caller's URL."""

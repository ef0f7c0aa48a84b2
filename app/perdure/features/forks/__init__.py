"""Forking an execution from a step, and retrying one that failed."""

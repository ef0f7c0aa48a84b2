"""Deleting executions, sessions and tenants, on request or past their age."""

"""Workspaces: an execution's files and records, and searching them.

`runtime/workspace` has the types that agents use. Start here at `service/workspaces.py`.
"""

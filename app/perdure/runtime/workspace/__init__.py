"""Workspaces, apart from their storage: what they hold, and how text is searched and edited.

Start at `workspace.py`. The actions that agents use on one are in `actions/workspace.py`.
"""

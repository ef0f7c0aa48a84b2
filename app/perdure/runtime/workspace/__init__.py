"""Workspaces, apart from their storage: what they hold, how text is searched and edited, and the
actions that agents use. Start at `workspace.py`."""

"""What can be done with a workspace. Start at `workspaces.py`, then `handle.py`."""

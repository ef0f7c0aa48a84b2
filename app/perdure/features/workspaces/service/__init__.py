"""What can be done with a workspace. Start at `workspaces.py`; each part works on a `Site`."""

"""/v1/workspaces, with a router for each kind of thing in one. `shared.py` has what they share."""

"""The commands that speak to a running server, through the client. Start at `connecting.py`."""

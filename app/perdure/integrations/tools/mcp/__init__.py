"""MCP servers' tools as actions. Start at `server.py`.

The SDK is slow to import, so `server.py` imports the other modules only once a server is used.
"""

"""MCP servers' tools as actions. Start at `server.py`.

The SDK is slow to import, so `connection.py` and `results.py` are imported only once one is used.
"""

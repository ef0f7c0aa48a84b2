"""What actions run on: HTTP endpoints, plugins' functions, MCP servers, sandboxes, SQLite, the web,
coding agents and skills' programs.

Start at `toolbox.py` for the actions, and at `pool.py` for how each is started and released.
"""

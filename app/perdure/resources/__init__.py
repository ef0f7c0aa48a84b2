"""What actions run on: HTTP endpoints, plugins' functions, MCP servers, sandboxes, the web and
coding agents. Start at `pool.py` for their lifecycle, and `toolbox.py` for what is on offer."""

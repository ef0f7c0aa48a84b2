"""Where skills come from, and what they run on.

A folder, an archive and a commit are each a `Tree`, in which `packages.py` finds the skills.
`kits.py` makes actions of a skill's scripts, shell and MCP servers.
"""

"""What an execution does, with no HTTP, SQL or Redis.

Each part owns the Protocols it calls out through. Start at `execute.py`, then
`programs/program.py` and `agent/loop.py`.
"""

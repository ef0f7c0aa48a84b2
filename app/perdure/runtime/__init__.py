"""The core: what an execution does, with no HTTP, SQL or Redis.

Each part owns the Protocols it calls out through. Start at `plan.py`, then `agent/loop.py`.
"""

"""The ASGI application, and what all routes share. Each feature's routes are in its `api.py`.

Start at `app.py`, then `routing.py`.
"""

"""Model APIs. Start at `model.py`: what every alias does, whichever provider is behind it.

`http.py` speaks to a server, in the protocol that a `wire.py` subclass describes.
"""

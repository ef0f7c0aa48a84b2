"""Model APIs. Start at `model.py`: what every alias does, whichever provider is behind it.

`profiles.py` says what each model accepts, and `fitting.py` fits a request to that.
`http.py` speaks to a server, in the protocol that a `wire.py` subclass describes.
"""

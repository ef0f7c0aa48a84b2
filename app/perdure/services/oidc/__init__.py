"""Operators' tokens from an OpenID Connect provider. Start at `operators.py`."""

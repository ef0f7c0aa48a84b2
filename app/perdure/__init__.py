"""Perdure runs AI agents and workflows durably. `docs/architecture.md` is the map."""

__version__ = "0.1.0"

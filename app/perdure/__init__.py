"""Perdure runs AI agents and workflows durably. `docs/concepts/architecture.md` is the map."""

__version__ = "0.1.0"

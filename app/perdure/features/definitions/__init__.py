"""Stored agents and flows, and their revisions."""

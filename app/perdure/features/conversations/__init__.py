"""Conversations that a protocol's client holds: their tools, their threads and their past."""

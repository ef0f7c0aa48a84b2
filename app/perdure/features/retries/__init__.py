"""Telling a client's retry from a new request, when it sends no Idempotency-Key."""

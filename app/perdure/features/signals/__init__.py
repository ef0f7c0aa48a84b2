"""Sending signals to a running flow, and closing it."""

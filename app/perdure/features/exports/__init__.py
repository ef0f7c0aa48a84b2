"""Exporting an execution as one file."""

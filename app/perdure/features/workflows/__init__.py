"""Workflows that plugins register: listing them, and waking the runs that wait for their code.

`runtime/workflows` runs them.
"""

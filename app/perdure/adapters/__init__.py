"""Adapters that run other frameworks' agents durably inside a workflow.

Each subpackage needs the extra of the same name. Only the names in its `__all__` are public.
"""

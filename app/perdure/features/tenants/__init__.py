"""Tenants' limits and spending."""

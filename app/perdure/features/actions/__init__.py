"""Actions that a tenant defines over the API."""

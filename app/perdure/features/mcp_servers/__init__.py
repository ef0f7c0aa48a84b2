"""MCP servers that a tenant defines over the API, and people's consent to servers with OAuth."""

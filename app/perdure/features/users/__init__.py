"""End users: their limits, their memories, and the secrets that their executions hold."""

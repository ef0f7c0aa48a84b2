"""Reading what an execution sent to its models."""

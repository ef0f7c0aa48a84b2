"""The inbox: approvals, questions, unknown outcomes, and calls for client programs."""

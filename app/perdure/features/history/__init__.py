"""Looking back: searching executions, adding up usage, and outlining what one was asked."""

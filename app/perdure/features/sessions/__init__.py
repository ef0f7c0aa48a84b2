"""Sessions: conversations whose turns are executions."""

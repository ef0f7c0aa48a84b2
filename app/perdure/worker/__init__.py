"""Claiming executions, running them and handing them over. Start at `worker.py`."""

"""Running code behind walls. Start at `sandbox.py`, which chooses a provider by probing it."""

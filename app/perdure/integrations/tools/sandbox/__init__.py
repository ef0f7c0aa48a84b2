"""Running code in isolation. Start at `sandbox.py`, which chooses a provider by probing it."""

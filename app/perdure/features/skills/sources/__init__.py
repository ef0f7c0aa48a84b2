"""Reading skills from a folder, an archive or a git commit. Start at `packages.py`."""

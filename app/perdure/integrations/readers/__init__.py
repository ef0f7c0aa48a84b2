"""Getting the text out of files, so that they can be searched. Start at `readers.py`."""

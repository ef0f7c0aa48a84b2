"""Getting the text out of files. Start at `readers.py`, the only module that the server imports.

The others run in a child process, which begins at `child.py`. Each format's module writes what it
finds to a `Document`.
"""

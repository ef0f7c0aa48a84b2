"""The `perdure` command. `main.py` has the commands; `process.py` wires a process together."""

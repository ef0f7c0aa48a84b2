"""Child processes and temporary folders that never outlive their call, or the server.

Start at `spawning.py`. `supervisor.py` and `confine.py` are programs that stand between the server
and a child; they use only the standard library, and import nothing of Perdure.
"""

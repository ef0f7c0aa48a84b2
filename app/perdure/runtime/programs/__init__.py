"""The kinds of execution: an agent, a flow, a task, and the extraction of memories.

`program.py` says what each has to provide, and `registry.py` finds the one for a plan. A new kind
is one module here and one line there.
"""

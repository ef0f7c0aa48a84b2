"""Long tasks: from a goal to verified work. Start at `task.py`, then `board.py`.

The strategies differ only in what `planner.py` may put on the board.
"""

"""Breaks a real cluster under load, and checks its promises from outside: `make chaos`.

`trial.py` is the whole story. `checker.py` judges it, and knows nothing of Perdure's insides.
"""

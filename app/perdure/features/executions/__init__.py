"""Starting, following and cancelling executions.

A request goes from `api.py` through `service.py` and `planning.py` to `launch.py`.
"""

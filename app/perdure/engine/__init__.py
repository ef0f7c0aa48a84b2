"""What keeps executions durable: their rows and journals, the job queue, and wake-ups.

`store/` has every table that commits together with an execution, `queue/` hands jobs to workers,
and `bus/` tells readers and workers that something has changed.
"""

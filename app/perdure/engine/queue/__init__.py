"""The job queue, on PgQueuer. Nothing outside this package knows that library or its tables.

`jobs.py` enqueues, and `consumer.py` hands jobs to a worker.
"""

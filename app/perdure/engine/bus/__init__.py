"""Wake-ups, in this process and between processes, and shared rate counters. Start at `bus.py`.

Nothing here is the truth: a lost wake-up only delays things until the next poll.
"""

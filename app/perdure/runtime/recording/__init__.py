"""A whole journal, after the fact: cutting it for a fork, redacting it, and replaying it.

Start at `recording.py`.
"""

"""Tokens that expire, from a cloud's own library. Start at `cache.py`, which keeps and renews one.

`sources.py` picks an alias's library. `aws.py`, `google.py` and `azure.py` each import an optional
extra, and each has one blocking function, `fetch_token`. It goes through the credential chain
afresh, so that rotated credentials are found and no library's cache returns a rejected token.
"""

"""Agent Skills: what one is (`skill.py`), its SKILL.md, and how an agent reads and equips it.

`agent/skilled.py` joins them to the loop.
"""

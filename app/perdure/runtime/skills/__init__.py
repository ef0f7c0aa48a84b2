"""Agent Skills: what one is (`skill.py`), its SKILL.md, and how an agent reads it.

`agent/skills.py` joins them to the loop.
"""

"""Where a continuation joins the text before it.

The model is asked to begin by repeating the answer's last words, the anchor. What it repeats is
dropped, so the seam falls exactly where the text stopped, even in the middle of a word.
"""

import re

ANCHOR, MAX_ANCHOR = 40, 320
LEAD_IN = 200
"""How far in the anchor is looked for, past a fence or a "Sure, I will go on"."""
SURE_OVERLAP = 12
_FENCE = re.compile(r"\s*```[\w-]*[ \t]*\n")
_WORDS = re.compile(r"[^\W\d_]{3,}( [^\W\d_]+)* ?")


def anchor_of(text: str) -> str:
    """An ending that occurs nowhere else in the text, if there is one."""
    text, size = text.rstrip(), ANCHOR
    while text.find(text[-size:]) < len(text) - size and size < MAX_ANCHOR:
        size *= 2
    return text[-size:].lstrip()


class Seam:
    """Gives what a continuation adds to `earlier`, the same however the continuation is split."""

    def __init__(self, earlier: str, *, is_data: bool) -> None:
        self._earlier, self._anchor, self._is_data = earlier, anchor_of(earlier), is_data
        self._gap = earlier[len(earlier.rstrip()) :]
        self._held: list[str] | None = []
        self._size = self._next_look = 0

    def feed(self, text: str) -> str:
        if self._held is None:
            return text
        self._held.append(text)
        self._size += len(text)
        return self._decide(is_whole=False) if self._size >= self._next_look else ""

    def close(self) -> str:
        return "" if self._held is None else self._decide(is_whole=True)

    def _decide(self, *, is_whole: bool) -> str:
        text = "".join(self._held or ())
        reach = LEAD_IN + len(self._anchor)
        if (found := text.find(self._anchor, 0, reach)) >= 0 and self._anchor:
            new = text[found + len(self._anchor) :]
            if not is_whole and self._gap.startswith(new):
                return ""
            self._held = None
            return new[_common_length(new, self._gap) :]
        fence = _FENCE.match(text, 0, LEAD_IN) if self._is_data else None
        new = text[fence.end() :] if fence else text
        if not is_whole and (len(text) < reach or new in self._earlier):
            self._next_look = len(text) * 2 if len(text) > reach else 0
            return ""
        self._held = None
        if len(new) >= LEAD_IN and self._earlier.startswith(new):
            return ""  # it began again, and was cut before it caught up
        return new[self._overlap(new) :]

    def _overlap(self, new: str) -> int:
        """With no anchor, only an overlap that chance would not give counts as repetition."""
        earlier = self._earlier
        start = earlier.find(probe := new[:SURE_OVERLAP], max(0, len(earlier) - len(new)))
        while start >= 0 and len(probe) == SURE_OVERLAP:
            if new.startswith(ending := earlier[start:]):
                return len(ending) if earlier.find(ending) == start else 0
            start = earlier.find(probe, start + 1)
        for size in range(min(SURE_OVERLAP - 1, len(new)), 0, -1):
            begins_a_word = not earlier[-size - 1 : -size].isalnum()
            if earlier.endswith(new[:size]) and begins_a_word and _WORDS.fullmatch(new[:size]):
                return size
        return 0


def joined(earlier: str, continuation: str, *, is_data: bool) -> str:
    seam = Seam(earlier, is_data=is_data)
    return earlier + seam.feed(continuation) + seam.close()


def _common_length(one: str, other: str) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(one), len(other)))

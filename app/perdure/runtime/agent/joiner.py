"""Where a continuation joins the text before it.

The model is asked to begin by repeating the answer's last words, the anchor. What it repeats is
dropped, so the join falls exactly where the text stopped, even in the middle of a word. A
continuation whose position is in doubt adds nothing, and the model is asked again.
"""

import re

ANCHOR = 40
LEAD_IN = 200
"""How much may stand before the repetition: a fence, or a "Sure, I will go on"."""
SURE_OVERLAP = 12
SURE_RESTART = 100
OPENING = LEAD_IN + SURE_RESTART
"""How much of a continuation with no anchor is searched for an overlap."""
_REMARK = (
    r"(?:Sure|Okay|OK|Certainly|Of course|Absolutely|Sorry)[,.!](?!\S)[^\n:]*:?"
    r"|[(\[*]*Continu(?:ing|ed|ation)\b[^\n:]*:?"
    r"|(?:Here|I|Let)\b[^\n:]*\b(?:the rest|remain|continu|go on|left off)[^\n:]*:?"
)
_LEAD = re.compile(
    rf"(?P<remark>(?:\s*(?:{_REMARK})){{1,2}})?(?P<fence>\s*```[\w-]*[ \t]*\n)?(?:\s*(?:\.\.\.|…))?"
)
_FENCE_LINE = re.compile(r"^[ \t]*```.*", re.MULTILINE)
_WORDS = re.compile(r"[^\W\d_]{3,}( [^\W\d_]+)* ?")


def find_anchor(text: str) -> str:
    """Return an ending of the text that occurs nowhere else in it."""
    text = text.rstrip()
    size = ANCHOR
    anchor = text[-size:].lstrip()
    while text.find(anchor) < len(text) - len(anchor):
        size *= 2
        anchor = text[-size:].lstrip()
    return anchor


class ContinuationJoiner:
    """A filter that passes only what a continuation adds to `earlier`, however that is split."""

    def __init__(self, earlier: str, *, is_data: bool) -> None:
        self._earlier = earlier
        self._anchor = find_anchor(earlier)
        self._is_data = is_data
        self._trailing_space = earlier[len(earlier.rstrip()) :]
        self._search_chars = max(LEAD_IN + len(self._anchor), OPENING)
        self._held: list[str] | None = [] if self._anchor else None
        self._size = 0
        self._next_check_at = 0
        self.has_joined = False
        """After `close`: whether the continuation went on from the end, if only to stop there."""

    def feed(self, text: str) -> str:
        """Take more of the continuation, and return the text that is now known to be new."""
        if self._held is None:
            self.has_joined |= bool(text.strip())
            return text
        self._held.append(text)
        self._size += len(text)
        return self._decide(is_whole=False) if self._size >= self._next_check_at else ""

    def close(self) -> str:
        """End the continuation, and return the new text that was held back."""
        return "" if self._held is None else self._decide(is_whole=True)

    def _decide(self, *, is_whole: bool) -> str:
        text = "".join(self._held or ())
        self._next_check_at = len(text) * 9 // 8  # at growing intervals, so that time stays linear
        found = text.find(self._anchor)
        end = found + len(self._anchor)
        if 0 <= found <= LEAD_IN or (found > 0 and text[LEAD_IN:end] in self._earlier):
            if not is_whole and self._trailing_space.startswith(text[end:]):
                return ""
            new, is_fenced = self._join_after_anchor(text, found)
        elif is_whole or (len(text) >= self._search_chars and text[LEAD_IN:] not in self._earlier):
            new, is_fenced = self._join_without_anchor(text)
        else:
            return ""
        if new is not None and is_fenced:  # only its end shows whose the last fence is
            new = self._strip_closing_fence(new) if is_whole else None
        if new is None:
            return ""
        self._held = None
        self.has_joined = True
        return new

    def _join_after_anchor(self, text: str, found: int) -> tuple[str | None, bool]:
        """Return what is new, if that is sure, and whether the model opened a fence of its own."""
        written = self._earlier[: -len(self._anchor + self._trailing_space)]
        new = text[found + len(self._anchor) :]
        new = new[_common_length(new, self._trailing_space) :]
        if written.endswith(text[:found].lstrip()):
            return new, False
        lead = _match_lead_in(text[:found])
        # Anything else before the anchor may be new rows, which happen to end as the last one did.
        is_repeated = written.endswith(text[lead.end() : found].lstrip())
        return new if is_repeated else None, bool(lead["fence"])

    def _join_without_anchor(self, text: str) -> tuple[str | None, bool]:
        """Do as `_join_after_anchor` does, for a model that repeats less than it was asked to."""
        lead = _match_lead_in(text)
        start = 0
        overlap = self._measure_overlap(text[:OPENING])
        if overlap == 0 and lead.end():
            rest = text[lead.end() : OPENING].lstrip()
            overlap = self._measure_overlap(rest)
            if overlap != 0:
                start = min(len(text), OPENING) - len(rest)
            elif lead["remark"]:
                return None, False  # nothing shows what space lies between the parts
            elif self._is_data and lead["fence"]:
                start = lead.end("fence")
        if overlap is None or not text[start:].strip():
            return None, False
        if not overlap and self._is_restart(text[start:]):
            return None, False
        return text[start + overlap :], bool(start and lead["fence"])

    def _measure_overlap(self, new: str) -> int | None:
        """Measure the repetition, or return None if in doubt.

        Only an overlap that chance would not give counts.
        """
        earlier = self._earlier
        probe = new[:SURE_OVERLAP]
        start = earlier.find(probe, max(0, len(earlier) - len(new)))
        while start >= 0 and len(probe) == SURE_OVERLAP:
            ending = earlier[start:]
            if new.startswith(ending):
                if earlier.find(ending) == start:
                    return len(ending)
                return 0 if len(ending) < ANCHOR else None
            start = earlier.find(probe, start + 1)
        for size in range(min(SURE_OVERLAP - 1, len(new)), 0, -1):
            begins_a_word = not earlier[-size - 1 : -size].isalnum()
            if earlier.endswith(new[:size]) and begins_a_word and _WORDS.fullmatch(new[:size]):
                return size
        return 0

    def _is_restart(self, new: str) -> bool:
        """Tell whether it went back, and then strayed or was cut before it caught up."""
        samples = new[:SURE_RESTART], new[SURE_RESTART:LEAD_IN]
        return (len(new) >= ANCHOR and self._earlier.startswith(new[:ANCHOR])) or any(
            len(sample) == SURE_RESTART and sample in self._earlier for sample in samples
        )

    def _strip_closing_fence(self, new: str) -> str | None:
        """Remove the fence that closes the model's own, unless the answer has a block to close."""
        whole = self._earlier + new
        fences = list(_FENCE_LINE.finditer(whole))
        if len(fences) % 2 == 0 or fences[-1][0].strip() != "```":
            return new
        at = fences[-1].start() - len(self._earlier)
        if at < 0:
            return new
        if whole[fences[-1].end() :].strip():
            return new if self._is_data else None
        return new[:at].removesuffix("\n")


def _match_lead_in(text: str) -> re.Match[str]:
    lead = _LEAD.match(text, 0, LEAD_IN)
    assert lead, "every part of it is optional"
    return lead


def _common_length(one: str, other: str) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(one), len(other)))

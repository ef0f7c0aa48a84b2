"""Taking a leading `<think>` block out of a reply's text. Later tags are content."""

_OPEN = "<think>"
_CLOSE = "</think>"


class ThinkSplitter:
    """A splitter of streamed text into reasoning and answer."""

    def __init__(self, prefilled: bool) -> None:
        """Start a reply.

        If `prefilled`, the prompt ends in the opening tag, so the reply need not have it.
        """
        self._state = "start"
        self._untagged = "thinking" if prefilled else "answer"
        self._held = ""

    @property
    def is_open(self) -> bool:
        return self._state == "thinking"

    def feed(self, text: str) -> tuple[str, str]:
        """Return the text and the reasoning. What may turn out to be part of a tag is held back."""
        if self._state == "answer":
            return text, ""
        text = self._held + text
        self._held = ""
        reasoning = ""
        if self._state == "start":
            start = text.lstrip()
            if start.startswith(_OPEN):
                self._state = "thinking"
                text = start.removeprefix(_OPEN)
            elif _OPEN.startswith(start) and len(text) - len(start) <= 100:
                self._held = text
                text = ""
            else:
                self._state = self._untagged
        if self._state == "thinking":
            reasoning, closed, text = text.partition(_CLOSE)
            if closed:
                self._state = "gap"
            elif (cut := reasoning.rfind("<")) >= 0 and _CLOSE.startswith(reasoning[cut:]):
                self._held = reasoning[cut:]
                reasoning = reasoning[:cut]
        if self._state == "gap":
            text = text.lstrip()
            if text:
                self._state = "answer"
        return text, reasoning

    def close(self) -> tuple[str, str]:
        return ("", self._held) if self.is_open else (self._held, "")

"""Taking a leading `<think>` block out of a reply's text. Later tags are content."""

_OPEN, _CLOSE = "<think>", "</think>"


class ThinkSplitter:
    def __init__(self) -> None:
        self._state = "start"
        self._held = ""

    def feed(self, text: str) -> tuple[str, str]:
        """Text and reasoning. What may turn out to be part of a tag is held back."""
        if self._state == "answer":
            return text, ""
        text, self._held, reasoning = self._held + text, "", ""
        if self._state == "start":
            start = text.lstrip()
            if start.startswith(_OPEN):
                self._state, text = "thinking", start.removeprefix(_OPEN)
            elif _OPEN.startswith(start) and len(text) - len(start) <= 100:
                self._held, text = text, ""
            else:
                self._state = "answer"
        if self._state == "thinking":
            reasoning, closed, text = text.partition(_CLOSE)
            if closed:
                self._state = "gap"
            elif (cut := reasoning.rfind("<")) >= 0 and _CLOSE.startswith(reasoning[cut:]):
                reasoning, self._held = reasoning[:cut], reasoning[cut:]
        if self._state == "gap" and (text := text.lstrip()):
            self._state = "answer"
        return text, reasoning

    def close(self) -> tuple[str, str]:
        return ("", self._held) if self._state == "thinking" else (self._held, "")

"""What a finish reason means. Gateways pass on their upstream's words, whatever the protocol."""

import re

from perdure.runtime.models.model import ModelFault

_STOPPED = frozenset({"stop", "end_turn", "stop_sequence", "completed", "eos", "eos_token"})
_CALLING = frozenset({"tool_calls", "tool_use", "function_call"})
_CUT = re.compile(r"length|max_(output_)?tokens|context_window")
_FAILED = re.compile(r"error|fail|abort|cancel|timed?_?out|insufficient|malformed|pause_turn")
_WITHHELD = re.compile(r"filter|safety|sensitive|guardrail|refus|recitation|prohibit|block|spii")


def is_plain(reason: str) -> bool:
    return reason.lower() in _STOPPED


def is_cut(reason: str) -> bool:
    """Tell whether a limit on tokens ended the reply."""
    return bool(_CUT.search(reason.lower()))


def check_reason(reason: str, refusal: str) -> None:
    """Raise ModelFault unless the model ended the reply itself, or ran out of tokens."""
    if not refusal and _FAILED.search(reason.lower()):
        raise ModelFault(f"The reply broke off as {reason!r}.", retryable=True)
    if refusal or _WITHHELD.search(reason.lower()):
        raise ModelFault(
            f"The provider withheld the answer ({refusal or reason}).", retryable=False
        )


def check_answer(reason: str, text: str, reasoning: str) -> None:
    """Raise ModelFault if an uncut reply with no calls lacks what it promised."""
    if reasoning.strip() and not text.strip():
        lack = "reasoning but no answer"
    elif reason.lower() in _CALLING:
        lack = "no call"
    elif not text and not is_plain(reason):
        lack = "nothing"
    else:
        return
    raise ModelFault(f"The reply finished as {reason!r} with {lack} in it.", retryable=True)

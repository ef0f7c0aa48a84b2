"""Reading a provider's error: what it says, and whether asking again can help."""

import re
from contextlib import suppress

from perdure.core import codec
from perdure.core.codec import Json
from perdure.runtime.models.model import ModelFault

_STATUS_OF_CODE = {
    "overloaded_error": 529,
    "server_is_overloaded": 503,
    "unavailable": 503,
    "api_error": 500,
    "server_error": 500,
    "internal": 500,
    "timeout_error": 504,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "slow_down": 429,
    "resource_exhausted": 429,
}
"""For an error inside a stream, whose own status was 200."""
_LASTING_CODE = re.compile(
    r"invalid|policy|filter|image|mismatch|authentication|permission|not_found|bad_?request|billing"
)
_OVERFLOW = re.compile(
    r"context.(length|window|size|limit)|(prompt|input) (is )?too (long|large)|request.too.large"
    r"|maximum (prompt|input) length|maximum number of tokens|input tokens exceed"
    r"|current length is \d+ while limit|tokens \+ `max_new_tokens`|maximum model length"
    r"|range of input length|exceeded model token limit"
)
_QUOTA = re.compile(
    r"insufficient.(quota|balance|credits)|billing.hard.limit|credit balance is too low"
    r"|exceeded_current_quota|usage.limit.reached|spend.limit"
)
_WINDOW = re.compile(
    r"(?:length (?:is|of)|limit(?: is| of|:)?|size \(|allowed \(|length \(|>|<=) ?(\d{3,})"
)


def read_refusal(status: int, error: Json, when: str, retry_after: float | None) -> ModelFault:
    """Return the fault for an HTTP status and the error that came with it."""
    message = f"The provider answered {status}{when}: {extract_message(error)}"
    return _classify(ModelFault(message, status=status, retry_after=retry_after), error)


def read_stream_error(error: Json) -> ModelFault:
    """Return the fault for an error that came inside a successful response."""
    codes = _list_codes(error)
    named = f" ({codes[0]})" if codes else ""
    message = f"The reply carried an error{named}: {extract_message(error)}"
    status = next(filter(None, map(_parse_status, codes)), None)
    if status is None and any(map(_LASTING_CODE.search, codes)):
        return _classify(ModelFault(message, retryable=False), error)
    return _classify(ModelFault(message, status=status), error)


def extract_message(error: Json) -> str:
    """Return the message, from any of the shapes in which servers report an error."""
    if isinstance(error, list) and error:
        return extract_message(error[0])
    if isinstance(error, dict):
        for key in ("error", "message", "detail"):
            if error.get(key):
                return extract_message(error[key]) + _extract_upstream_message(
                    error.get("metadata")
                )
    return codec.as_text(error)


def _classify(fault: ModelFault, error: Json) -> ModelFault:
    text = " ".join([*_list_codes(error), extract_message(error).lower()])
    if _QUOTA.search(text):
        fault.kind = "quota"
    elif _is_overflow(fault.status, text):
        fault.kind = "overflow"
        fault.retryable = False
        fault.share_that_fits = _compute_share_that_fits(text)
    return fault


def _is_overflow(status: int | None, text: str) -> bool:
    """Tell whether the request was too large.

    A rate limit speaks of tokens too. Only a request that alone is over it can never pass.
    """
    if status == 429:
        return "request too large" in text
    return status == 413 or bool(_OVERFLOW.search(text))


def _compute_share_that_fits(text: str) -> float | None:
    """Return the share of the request that would fit.

    Most servers name their window, and how many tokens they were sent.
    """
    text = re.sub(r"(?<=\d),(?=\d{3})", "", text)
    window = _WINDOW.search(text)
    if window is None:
        return None
    sent = max(map(int, re.findall(r"\b\d{3,8}\b", text)), default=0)
    return int(window[1][:9]) / sent if int(window[1][:9]) < sent else None


def _list_codes(error: Json) -> list[str]:
    """Return the error's codes and types, the most exact first."""
    if isinstance(error, list) and error:
        return _list_codes(error[0])
    if not isinstance(error, dict):
        return []
    own = [error.get(key) for key in ("code", "type", "status")]
    named = [str(code).lower()[:100] for code in own if type(code) in (str, int)]
    return [
        *_list_codes(error.get("error")),
        *(code for code in named if code not in ("", "error")),
    ]


def _parse_status(code: str) -> int | None:
    return int(code) if re.fullmatch(r"[45]\d\d", code) else _STATUS_OF_CODE.get(code)


def _extract_upstream_message(metadata: Json) -> str:
    """Return the upstream provider's message.

    OpenRouter's own message says only that a provider failed.
    """
    if not isinstance(metadata, dict) or not (raw := metadata.get("raw")):
        return ""
    with suppress(ValueError):
        raw = codec.loads_untrusted(codec.as_text(raw))
    return f" ({extract_message(raw)})"

"""Providers' errors, in their own shapes."""

import pytest

from perdure.integrations.providers.errors import read_refusal, read_stream_error


def refusal(status, message, /, **more):
    return read_refusal(status, {"error": {"message": message} | more}, "", None)


@pytest.mark.parametrize(
    ("status", "message", "share"),
    [
        (400, "This model's maximum context length is 8192 tokens. You sent 16384 tokens.", 0.5),
        (400, "prompt is too long: 400000 tokens > 200000 maximum", 0.5),
        (400, "request (8,192 tokens) exceeds the available context size (4,096 tokens)", 0.5),
        (
            400,
            "The input token count (2000) exceeds the maximum number of tokens allowed (500).",
            0.25,
        ),
        (429, "Request too large for gpt-4o on tokens per min: Limit 30000, Requested 60000.", 0.5),
        (400, "Your input exceeds the context window of this model.", None),
        (400, "Input is too long for requested model.", None),
        (400, "Range of input length should be [1, 30720]", None),
        (400, "Your request exceeded model token limit: 8192 (requested: 16384)", 0.5),
        (413, "<html>Request Entity Too Large</html>", None),
    ],
)
def test_an_overflow_is_known_with_the_share_that_would_fit(status, message, share):
    fault = refusal(status, message)
    assert (fault.kind, fault.retryable, fault.share_that_fits) == ("overflow", False, share)


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        (refusal(429, "Too many tokens, please wait before trying again."), "outage"),
        (refusal(429, "You exceeded your current quota.", code="insufficient_quota"), "quota"),
        # Gemini says the same of a limit that passes in a minute.
        (refusal(429, "You exceeded your current quota.", status="RESOURCE_EXHAUSTED"), "outage"),
        (refusal(400, "Your credit balance is too low to access the Anthropic API."), "quota"),
        (refusal(503, "upstream: context deadline exceeded"), "outage"),
        (refusal(429, "Over the maximum number of tokens per minute."), "outage"),
        (refusal(401, "Incorrect API key."), None),
    ],
)
def test_only_what_may_pass_is_an_outage(fault, kind):
    assert fault.kind == kind


@pytest.mark.parametrize(
    ("error", "retryable", "kind"),
    [
        ({"type": "error", "error": {"type": "overloaded_error"}}, True, "outage"),
        ({"type": "error", "error": {"type": "invalid_request_error"}}, False, None),
        ({"code": "server_error"}, True, "outage"),
        ({"code": "rate_limit_exceeded", "type": "invalid_request_error"}, True, "outage"),
        ({"code": "context_length_exceeded"}, False, "overflow"),
        ({"error": {"code": 502, "message": "Provider returned error"}}, True, "outage"),
        ({"error": {"code": 400, "message": "Provider returned error"}}, False, None),
        ({"error": "something new"}, True, None),
    ],
)
def test_an_error_inside_a_stream_is_judged_by_its_code(error, retryable, kind):
    fault = read_stream_error(error)
    assert (fault.retryable, fault.kind) == (retryable, kind)

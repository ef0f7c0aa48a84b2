from datetime import UTC, datetime

import pytest

from perdure.core import clock
from perdure.integrations.outbound.retry_after import parse_retry_after


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        ("7", 7),
        ("0.5", 0.5),
        ("-3", 0),
        ("Sun, 06 Nov 1994 08:49:37 GMT", 37),
        ("Sunday, 06-Nov-94 08:49:37 GMT", 37),
        ("Sun Nov  6 08:49:37 1994", 37),
        ("Sun, 06 Nov 1994 08:00:00 GMT", 0),
        ("Sun, 06 Nov 99999999999999999999 08:00:00 GMT", None),
        ("", None),
        ("soon", None),
        ("nan", None),
        ("inf", None),
    ],
)
def test_it_is_seconds_or_a_date_in_any_of_http_s_forms(monkeypatch, value, seconds):
    monkeypatch.setattr(clock, "now", lambda: datetime(1994, 11, 6, 8, 49, tzinfo=UTC))
    assert parse_retry_after({"retry-after": value}) == seconds


def test_milliseconds_win_if_they_are_readable():
    assert parse_retry_after({"retry-after-ms": "250", "retry-after": "1"}) == 0.25
    assert parse_retry_after({"retry-after-ms": "x", "retry-after": "1"}) == 1
    assert parse_retry_after({}) is None

"""Keeping and renewing a token, on a clock that the test moves."""

import asyncio
import threading

import pytest

from perdure.integrations.providers.credentials import cache
from perdure.integrations.providers.credentials.cache import TokenCache
from perdure.integrations.providers.credentials.token import (
    AccessToken,
    CredentialsNotFound,
    build_outage_fault,
)
from perdure.runtime.models.model import ModelFault


class Source:
    def __init__(self):
        self.now, self.seconds, self.fetches, self.fault = 0.0, 3600, 0, None
        self.may_answer = threading.Event()
        self.may_answer.set()
        self.tokens = TokenCache(self._fetch, lambda: self.now)

    def _fetch(self):
        self.fetches += 1
        self.may_answer.wait()
        if self.fault:
            raise self.fault
        return AccessToken(f"token-{self.fetches}", self.now + self.seconds)

    async def key_at(self, now):
        """Gives the token, after any renewal that asking for it started has ended."""
        self.now = now
        key = await self.tokens.get_key(None)
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})
        return key


@pytest.fixture
def source():
    source = Source()
    yield source
    source.may_answer.set()


async def test_many_runs_share_one_fetch_that_outlives_the_first_of_them(source):
    source.may_answer.clear()
    first, *others = [asyncio.create_task(source.tokens.get_key(None)) for _ in range(100)]
    await asyncio.sleep(0)
    first.cancel()
    source.may_answer.set()  # only reached if the fetch leaves the event loop free
    assert (set(await asyncio.gather(*others)), source.fetches) == ({"token-1"}, 1)


@pytest.mark.parametrize(("seconds", "renewed_at"), [(3600, 3300), (20, 10)])
async def test_a_token_is_renewed_early_while_requests_go_on_with_it(source, seconds, renewed_at):
    source.seconds = seconds
    await source.key_at(0)
    assert (await source.key_at(renewed_at - 1), source.fetches) == ("token-1", 1)
    assert (await source.key_at(renewed_at), source.fetches) == ("token-1", 2)
    assert await source.key_at(renewed_at) == "token-2"


async def test_a_token_is_not_sent_in_its_last_seconds(source):
    await source.key_at(0)
    assert await source.key_at(3580) == "token-2"


async def test_a_failed_renewal_fails_nothing_until_the_old_token_ends(source, caplog):
    await source.key_at(0)
    source.fault = build_outage_fault("AWS", 503)
    assert [await source.key_at(now) for now in (3300, 3301, 3400)] == ["token-1"] * 3
    assert (source.fetches, "answered 503" in caplog.text) == (3, True)
    with pytest.raises(ModelFault, match="503"):
        await source.key_at(3600)
    source.fault = None
    assert await source.key_at(3601) == "token-5"


async def test_a_late_rejection_does_not_discard_the_new_token(source):
    old, rejection = await source.key_at(0), ModelFault("no", status=401)
    for _ in range(3):
        assert source.tokens.discard_if_expired(old, rejection)
        assert await source.key_at(1) == "token-2"


async def test_each_waiting_run_gets_a_fault_of_its_own(source):
    source.fault = build_outage_fault("AWS", 503)
    waiting = [source.tokens.get_key(None), source.tokens.get_key(None)]
    one, other = await asyncio.gather(*waiting, return_exceptions=True)
    assert (one is other, vars(one), source.fetches) == (False, vars(source.fault), 1)


async def test_credentials_that_vanish_count_as_a_metadata_server_that_is_down(source):
    await source.key_at(0)
    source.fault = CredentialsNotFound("AWS", "Set some.")
    with pytest.raises(ModelFault) as raised:
        await source.key_at(4000)
    assert (raised.value.kind, raised.value.retryable) == ("unreachable", True)


async def test_a_chain_that_hangs_is_unreachable(source, monkeypatch):
    monkeypatch.setattr(cache, "FETCH_SECONDS", 0)
    source.may_answer.clear()
    with pytest.raises(ModelFault) as raised:
        await source.key_at(0)
    source.may_answer.set()
    assert raised.value.kind == "unreachable"

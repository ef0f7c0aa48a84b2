"""One alias: its key, its limits, its price and its profile, around any provider."""

import hashlib
import logging
from dataclasses import replace
from functools import cached_property, partial

from perdure.config.models import ModelConfig
from perdure.core.records import Usage
from perdure.integrations.outbound.secrets import redact
from perdure.integrations.providers import argument_names, fitting, prices, prompted
from perdure.integrations.providers.dialect import RESPONSES, Dialect, is_void_reasoning
from perdure.integrations.providers.health import Health
from perdure.integrations.providers.keys import KeyPool
from perdure.integrations.providers.provider import Provider, ProviderCall
from perdure.integrations.providers.throttle import Throttle
from perdure.runtime.models.model import (
    DEFAULT_OUTPUT_TOKENS,
    ModelFault,
    ModelRequest,
    OnDelta,
    Permit,
    Reply,
    RequestReport,
    find_output_cap,
)

log = logging.getLogger(__name__)


class ProvidedModel:
    """The runtime's Model for one alias."""

    def __init__(
        self,
        alias: str,
        config: ModelConfig,
        provider: Provider,
        keys: KeyPool,
        throttle: Throttle,
        health: Health,
    ) -> None:
        self.alias = alias
        self.max_attempts = config.max_attempts
        self.retry_for = config.outage_seconds
        self.overflow_limit: int | None = None
        self._config = config
        self._provider = provider
        self._keys = keys
        self._throttle = throttle
        self._health = health
        self._model_name = config.model

    @cached_property
    def _dialect(self) -> Dialect:
        return Dialect.from_config(self._config.model_copy(update={"model": self._model_name}))

    @property
    def provider(self) -> str:
        return self._dialect.provider

    @property
    def context_tokens(self) -> int | None:
        return self._dialect.profile.context_tokens

    @property
    def caches_prompts(self) -> bool:
        return self._config.prompt_cache and self._dialect.profile.cache != "none"

    def note_overflow(self, limit: int) -> None:
        self.overflow_limit = limit

    def wanted_output_tokens(self, request: ModelRequest) -> int:
        config = self._config
        profile = self._dialect.profile
        if asked := request.max_output_tokens or find_output_cap(config.options):
            return min(asked, profile.max_output_tokens or asked)
        request = replace(request, options=fitting.fit_options(request.options, config, profile))
        return fitting.choose_output_cap(request, profile, DEFAULT_OUTPUT_TOKENS)

    def cost(self, usage: Usage) -> float | None:
        return prices.compute_cost(self._config, usage)

    async def acquire_permit(self, request: ModelRequest) -> Permit | None:
        return await self._throttle.acquire_permit(request)

    async def admit_retry(self) -> bool:
        return await self._health.admit_retry()

    async def open_report(self, keep_key: str | None) -> RequestReport:
        return RequestReport(model=self._model_name, key_id=await self._keys.choose(keep_key))

    async def complete(
        self, request: ModelRequest, on_delta: OnDelta, report: RequestReport
    ) -> Reply:
        key = None
        try:
            key = await self._keys.get_key(report.key_id)
            try:
                reply = await self._complete(request, key, on_delta, report)
            except ModelFault as fault:
                has_begun = report.first_event_seconds is not None  # its text may have been shown
                if not self._keys.discard_if_expired(key, fault) or has_begun:
                    raise
                key = await self._keys.get_key(report.key_id)
                reply = await self._complete(request, key, on_delta, report)
        except ModelFault as fault:
            secrets = [key or "", *self._keys.secrets, *self._config.secrets]
            fault.args = (redact(str(fault), secrets)[:1000],)
            fault.__context__ = None  # the first refusal is not redacted
            fault.spare_keys = await self._keys.note_refusal(report.key_id, fault)
            if fault.kind == "unreachable" and await self._has_answered(request, report):
                fault.kind = "outage"
                # A server answers a request to stream before it works on it.
                report.billable &= not self._config.stream
            if fault.kind == "outage":
                self._health.note_outage()
            if not fault.retryable and report.finish_reason is None:
                report.billable = False
            raise
        await self._health.note_reply()
        return _with_calls_capped(reply, self._config.max_calls_per_turn)

    async def _has_answered(self, request: ModelRequest, report: RequestReport) -> bool:
        """Tell whether the server has ever answered.

        A process that has just started may know it only from the conversation.
        """
        author = self._list_authors(self._dialect, report)[0]
        is_known = any(message.author == author for message in request.messages)
        return is_known or await self._health.has_answered()

    async def _complete(
        self, request: ModelRequest, key: str | None, on_delta: OnDelta, report: RequestReport
    ) -> Reply:
        config = await self._provider.resolve_config(self._config, key)
        if config.model != self._model_name:
            self._model_name = config.model
            self._dialect = Dialect.from_config(config)
        report.model = config.model
        ask = partial(self._ask, config, key, report)
        if config.tool_calls == "native":
            reply = await ask(request, on_delta)
        else:
            reply = await prompted.complete(
                ask, request, on_delta, once=config.tool_calls == "once"
            )
        reply.message.author = self._list_authors(self._dialect, report)[0]
        return reply

    async def _ask(
        self,
        config: ModelConfig,
        key: str | None,
        report: RequestReport,
        request: ModelRequest,
        on_delta: OnDelta,
    ) -> Reply:
        """Send the request, and again for as long as a refusal says how to mend it."""
        tried = [self._dialect]
        sends_reasoning = any(message.author for message in request.messages)
        while True:
            dialect = tried[-1]
            authors = self._list_authors(dialect, report) if sends_reasoning else []
            readable = replace(
                request, messages=fitting.strip_foreign_reasoning(authors, request.messages)
            )
            call = ProviderCall(readable, config, key, dialect.profile, dialect.provider)
            try:
                reply = await self._send_fitted(call, on_delta, report)
            except ModelFault as fault:
                if report.first_event_seconds is not None:  # its text may have been shown
                    raise
                if sends_reasoning and is_void_reasoning(fault):
                    sends_reasoning = False
                    continue
                corrected = dialect.correct_for(fault, request, config)
                if corrected is None or corrected in tried:
                    raise
                tried.append(corrected)
            else:
                if len(tried) > 1:
                    self._learn(dialect)
                return reply

    async def _send_fitted(
        self, call: ProviderCall, on_delta: OnDelta, report: RequestReport
    ) -> Reply:
        request = fitting.fit_request(call.request, call.config, call.profile)
        is_strict = call.profile.plain_argument_names
        renames = argument_names.find_renames(request.tools) if is_strict else {}
        request = argument_names.rename_in_request(request, renames)
        await report.on_send(request)
        reply = await self._provider.complete(replace(call, request=request), on_delta, report)
        reply.message = argument_names.restore_in_reply(reply.message, renames)
        return reply

    def _learn(self, dialect: Dialect) -> None:
        before = vars(self._dialect.profile) | {"provider": self._dialect.provider}
        after = vars(dialect.profile) | {"provider": dialect.provider}
        if changes := {name: value for name, value in after.items() if value != before[name]}:
            log.warning(
                "The model %s refused a request, and is now asked with %s", self.alias, changes
            )
        self._dialect = dialect

    def _list_authors(self, dialect: Dialect, report: RequestReport) -> list[str]:
        """Name whoever can read this attempt's signed reasoning, with and without the account.

        OpenAI encrypts it for one organisation, and a pool may hold the keys of several. Replies
        that were stored under schema 0009 name no account.
        """
        model = f"{dialect.provider}:{report.model}"
        key_id = report.key_id if dialect.provider == RESPONSES else None
        account = hashlib.sha256(f"{self._config.base_url} {key_id}".encode()).hexdigest()[:8]
        return [f"{model}@{account}", model]


def _with_calls_capped(reply: Reply, most: int | None) -> Reply:
    """Drop the calls past the cap.

    The calls that are kept are whole even if the reply was cut, since another one follows.
    """
    calls = reply.message.calls
    if most is None or len(calls) <= most:
        return reply
    message = reply.message.model_copy(update={"calls": calls[:most]})
    return Reply(message=message, reasoning=reply.reasoning, dropped_calls=len(calls) - most)

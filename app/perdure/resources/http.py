"""An `http` action: the arguments are a POST's body, and the reply is the result."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from perdure.outbound.http import Interrupted, Outbound, Unreachable, read_up_to
from perdure.outbound.secrets import redact
from perdure.runtime.actions.action import (
    MAX_RESULT_BYTES,
    ActionFailed,
    CallContext,
    NotSent,
    OutcomeUnknown,
    too_large,
)
from perdure.runtime.core import codec
from perdure.runtime.core.codec import Json


@dataclass(frozen=True)
class HttpEndpoint:
    outbound: Outbound
    url: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    writes: bool

    async def __call__(self, arguments: dict[str, Json], context: CallContext, /) -> Json:
        headers = {**self.headers, "idempotency-key": context.idempotency_key}
        sending = self.outbound.send(
            self.url, headers, codec.encode(arguments), reuse=not self.writes
        )
        try:
            async with sending as response:
                body, whole = await read_up_to(response, MAX_RESULT_BYTES)
        except Unreachable as error:
            raise NotSent(str(error)) from None
        except Interrupted as error:
            raise OutcomeUnknown(str(error)) from None
        if not response.is_success:
            text = redact(body[:4000].decode(errors="replace"), self.headers.values())[:1000]
            failure = (
                OutcomeUnknown
                if self._leaves_doubt(response.status_code, context)
                else ActionFailed
            )
            raise failure(f"The action answered {response.status_code}: {text}".removesuffix(": "))
        if not whole:
            return too_large(body)
        try:
            return codec.loads_untrusted(body) if body else None
        except ValueError:
            return body.decode(response.encoding or "utf-8", errors="replace")

    def _leaves_doubt(self, status: int, context: CallContext) -> bool:
        is_done_elsewhere = self.writes and status in (302, 303)  # how many servers say "done"
        is_in_progress = status == 409 and context.try_number > 1
        return status >= 500 or is_done_elsewhere or is_in_progress

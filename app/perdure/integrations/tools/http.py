"""An `http` action: the arguments make a request, and the reply is the result."""

import re
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from urllib.parse import quote, urlencode

import httpx

from perdure.config.actions import PLACEHOLDER, ActionDefinition
from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.expressions.evaluation import ExpressionFailed
from perdure.core.text import cut_between_characters, decode_text, is_text
from perdure.core.threads import in_thread
from perdure.integrations.outbound.egress import Egress, EgressDenied
from perdure.integrations.outbound.http import Interrupted, Outbound, Response, Unreachable
from perdure.integrations.outbound.retry_after import parse_retry_after
from perdure.integrations.outbound.secrets import redact
from perdure.integrations.outbound.signatures import build_signature_headers
from perdure.integrations.readers.readers import FileReaders
from perdure.integrations.tools.secrets import list_certain_secrets, list_possible_secrets
from perdure.runtime.actions.action import (
    MAX_RESULT_BYTES,
    ActionFailed,
    CallContext,
    NotSent,
    OutcomeUnknown,
    RateLimited,
    truncate_result,
)
from perdure.runtime.actions.artifacts import MAX_READ_BYTES, stage_artifact
from perdure.runtime.workspace.formats import choose_format, choose_media_type

_TEXT_TYPE = re.compile(r"(?i)text/|application/([\w.-]+\+)?json")


class HttpEndpoint:
    """The callable behind an `http` action."""

    def __init__(
        self, client: Outbound | Egress, action: ActionDefinition, readers: FileReaders
    ) -> None:
        """Prepare the calls.

        For what the configuration did not define, `client` is the egress guard.
        """
        self._client = client
        self._readers = readers
        self._url = action.url or ""
        self._method = action.method
        self._headers = {n.lower(): value.get_secret_value() for n, value in action.headers.items()}
        self._signing_secret = action.signing_secret
        self._writes = action.effect == "write"
        self._in_url = action.url_arguments
        self._hidden_in_results = [
            secret.encode(errors="replace") for secret in list_certain_secrets(self._url)
        ]

    async def __call__(self, arguments: dict[str, Json], context: CallContext, /) -> Json:
        try:
            async with self._send(arguments, context) as response:
                media_type = response.headers.get("content-type", "")
                may_be_file = response.is_success and not _TEXT_TYPE.match(media_type)
                limit = MAX_READ_BYTES if may_be_file else MAX_RESULT_BYTES
                body, whole = await response.read_up_to(limit)
        except ExpressionFailed as error:
            raise ActionFailed(f"The call was not sent. {error.message}") from None
        except EgressDenied as denied:
            raise ActionFailed(str(denied)) from None
        except httpx.InvalidURL as error:
            raise ActionFailed(f"The arguments do not fit in a URL: {error}.") from None
        except Unreachable as error:
            raise NotSent(str(error)) from None
        except Interrupted as error:
            raise OutcomeUnknown(str(error)) from None
        if not response.is_success:
            raise self._build_fault(response, body, context)
        for secret in self._hidden_in_results:  # as in a link to the next page
            body = body.replace(secret, b"[redacted]")
        if whole and len(body) <= MAX_RESULT_BYTES:
            with suppress(ValueError):
                return codec.loads_untrusted(body) if body else None
        if not is_text(body, media_type) or choose_format("", media_type, body) in ("rtf", "email"):
            if not whole:
                return {
                    "truncated": f"The result is a file of over {limit} bytes, and was not kept."
                }
            return await self._keep_file(body, choose_media_type("", media_type), context)
        if not whole or len(body) > MAX_RESULT_BYTES:
            return truncate_result(body, media_type)
        decoded = await in_thread(partial(decode_text, body, media_type))
        try:
            return codec.loads_untrusted(decoded.text.encode(errors="replace"))
        except ValueError:
            return decoded.restore_newlines(decoded.text)

    async def _keep_file(self, content: bytes, media_type: str, context: CallContext) -> Json:
        """Store a binary result as an artifact, and give a document's text with it.

        A write gets no text, since a slow reader would time the call out and leave it in doubt.
        """
        artifact = await stage_artifact(context.action_context, content, media_type)
        result = {"artifact": artifact.path, "media_type": media_type, "bytes": artifact.bytes}
        if self._writes or choose_format("", media_type, content) in (None, "image"):
            return result
        text, extraction, _ = await self._readers.read("", media_type, content)
        result |= {"note": extraction.reason} if extraction.reason else {}
        return result | {"text": redact(text, list_certain_secrets(self._url))}

    def _send(
        self, arguments: dict[str, Json], context: CallContext
    ) -> AbstractAsyncContextManager[Response]:
        url = _fill_url(self._url, self._in_url, arguments) if self._in_url else self._url
        rest = {k: v for k, v in arguments.items() if k not in self._in_url}
        body = None
        if self._method not in ("GET", "DELETE"):
            body = codec.encode(rest)
        elif query := _encode_query(rest, url):
            url += f"{'&' if '?' in url else '?'}{query}"
        key = context.idempotency_key
        headers = context.action_context.identity.fill_headers(self._headers)
        headers |= {"idempotency-key": key, "perdure-execution-id": context.execution_id}
        if context.traceparent:
            headers["traceparent"] = context.traceparent
        if self._signing_secret:
            headers |= build_signature_headers(
                [self._signing_secret.get_secret_value()], key, body or b""
            )
        if isinstance(self._client, Egress):
            return self._client.send(url, headers, body, method=self._method)
        return self._client.send(url, headers, body, method=self._method, reuse=not self._writes)

    def _build_fault(self, response: Response, body: bytes, context: CallContext) -> Exception:
        status = response.status_code
        retry_after = parse_retry_after(response.headers)
        secrets = [*self._headers.values(), *list_possible_secrets(self._url)]
        start = cut_between_characters(body, 40_000)
        text = decode_text(start, response.headers.get("content-type")).text
        text = context.action_context.identity.redact(text)
        text = redact(text, secrets)[:1000]
        message = f"The action answered {status}: {text}".removesuffix(": ")
        if status == 429:
            return RateLimited(message, retry_after=retry_after)
        if self._leaves_doubt(status, context):
            return OutcomeUnknown(message, retry_after=retry_after)
        return ActionFailed(message)

    def _leaves_doubt(self, status: int, context: CallContext) -> bool:
        is_done_elsewhere = self._writes and status in (302, 303)  # how many servers say "done"
        is_in_progress = status == 409 and context.try_number > 1
        return status >= 500 or is_done_elsewhere or is_in_progress


def _fill_url(template: str, names: set[str], arguments: dict[str, Json]) -> str:
    """Put arguments into a URL.

    Whatever an argument holds, it stays within its own segment or value.
    """

    def escaped(match: re.Match[str]) -> str:
        if match[1] not in names:
            return match[0]
        value = arguments.get(match[1])
        is_in_path = "?" not in template[: match.start()]
        text = "" if value is None else codec.as_text(value)
        if is_in_path and not text.strip("."):
            raise ActionFailed(
                f"{match[1]}: it goes in a path, so it cannot be empty or only dots."
            )
        return quote(text, safe="", errors="replace")

    return PLACEHOLDER.sub(escaped, template)


def _encode_query(arguments: dict[str, Json], url: str) -> str:
    """Encode arguments as a query.

    A list repeats its name. No argument can override what the URL itself says.
    """
    fixed = httpx.URL(url).params
    pairs = [
        (name, codec.as_text(each))
        for name, value in arguments.items()
        for each in (value if isinstance(value, list) else [value])
        if each is not None and name not in fixed
    ]
    return urlencode(pairs, quote_via=quote, errors="replace")

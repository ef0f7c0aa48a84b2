"""`search`: the configured engines' results, in one shape."""

import asyncio
import html
import re
from collections.abc import Awaitable, Callable, Mapping
from urllib.parse import urlencode
from xml.etree.ElementTree import fromstring

from pydantic import Field

from perdure.config.resources import SearchConfig, SearchEngineConfig
from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import StartupError, describe_unknown
from perdure.core.models import StrictModel
from perdure.integrations.outbound.http import Interrupted, Outbound, Unreachable
from perdure.integrations.outbound.retry_after import parse_retry_after
from perdure.integrations.tools.built_in import build_action, parse_arguments
from perdure.runtime.actions.action import (
    MAX_RESULT_BYTES,
    Action,
    ActionFailed,
    CallContext,
    NotSent,
)

SearchEngine = Callable[[str, int], Awaitable[Json]]
"""From a query and a count to results, each with a `title`, a `url` and a `snippet`."""

BRAVE = "https://api.search.brave.com/res/v1/web/search"
TAVILY = "https://api.tavily.com/search"
WIKIPEDIA = "https://en.wikipedia.org/w/api.php"
ARXIV = "https://export.arxiv.org/api/query"
MAX_FIELD_CHARS = 2000
_ATOM = {"": "http://www.w3.org/2005/Atom"}
_HIGHLIGHT = re.compile(r"</?span[^<>]*>")


class _SearchArguments(StrictModel):
    query: str = Field(min_length=1, max_length=400)
    limit: int = Field(8, ge=1, le=20)


class WebSearch:
    """The `search` action."""

    def __init__(
        self, config: SearchConfig, outbound: Outbound, plugged_in: Mapping[str, SearchEngine]
    ):
        self._config = config
        self._engines = [_Engine(each, outbound, plugged_in) for each in (config, *config.fallback)]

    def build_action(self) -> Action:
        config = self._config
        return build_action(
            config,
            "Search the web.",
            _SearchArguments,
            self._call,
            effect="read",
            timeout=config.timeout,
        )

    async def search(self, query: str, limit: int) -> list[dict[str, str]]:
        """Return the results of the first engine that has any. Raises ActionFailed or NotSent."""
        if len(self._engines) == 1:
            return await self._engines[0].search(query, limit)
        failures: list[tuple[str, Exception]] = []
        for engine in self._engines:
            try:
                # An equal share, so that an engine that hangs leaves time for the rest.
                async with asyncio.timeout(self._config.timeout / len(self._engines)):
                    if results := await engine.search(query, limit):
                        return results
            except TimeoutError:
                failures.append((engine.name, NotSent("It did not answer in time.")))
            except (ActionFailed, NotSent) as error:
                failures.append((engine.name, error))
        if not failures:
            return []
        causes = " ".join(f"{name}: {error}" for name, error in failures)
        message = f"No engine found anything, and these failed. {causes}"
        if waits := [error.retry_after for _, error in failures if isinstance(error, NotSent)]:
            raise NotSent(message, retry_after=max(filter(None, waits), default=None))
        raise ActionFailed(message)

    async def _call(self, arguments: dict[str, Json], call: CallContext) -> Json:
        parsed = parse_arguments(_SearchArguments, arguments)
        return {"results": await self.search(parsed.query, parsed.limit)}


class _Engine:
    """One configured engine."""

    def __init__(
        self, config: SearchEngineConfig, outbound: Outbound, plugged_in: Mapping[str, SearchEngine]
    ):
        self._config = config
        self.name = config.engine
        self._outbound = outbound
        self._key = config.api_key.get_secret_value() if config.api_key else ""
        engines = {
            "searxng": self._search_searxng,
            "brave": self._search_brave,
            "tavily": self._search_tavily,
            "wikipedia": self._search_wikipedia,
            "arxiv": self._search_arxiv,
            **plugged_in,
        }
        if config.engine not in engines:
            raise StartupError(
                f"search.engine: {describe_unknown('engine', config.engine, engines)}"
            )
        self._engine = engines[config.engine]

    async def search(self, query: str, limit: int) -> list[dict[str, str]]:
        """Return the engine's results. Raises ActionFailed or NotSent."""
        try:
            return [
                {
                    name: str(found.get(name) or "")[:MAX_FIELD_CHARS]
                    for name in ("title", "url", "snippet")
                }
                for found in (await self._engine(query, limit))[:limit]
            ]
        except (ActionFailed, NotSent):
            raise
        except Exception as error:
            raise ActionFailed(
                f"The engine's answer is unusable ({type(error).__name__})."
            ) from None

    async def _search_searxng(self, query: str, limit: int) -> Json:
        url = f"{(self._config.url or '').rstrip('/').removesuffix('/search')}/search"
        reply = await self._ask(f"{url}?{urlencode({'q': query, 'format': 'json'})}", {}, None)
        if not reply["results"] and reply.get("unresponsive_engines"):
            raise NotSent(
                f"SearXNG's engines did not answer: {reply['unresponsive_engines']}"[:500]
            )
        return [found | {"snippet": found.get("content")} for found in reply["results"]]

    async def _search_brave(self, query: str, limit: int) -> Json:
        url = f"{self._config.url or BRAVE}?{urlencode({'q': query, 'count': limit})}"
        reply = await self._ask(url, {"x-subscription-token": self._key}, None)
        results = reply.get("web", {}).get("results", [])
        return [found | {"snippet": found.get("description")} for found in results]

    async def _search_tavily(self, query: str, limit: int) -> Json:
        body = codec.encode({"query": query, "max_results": limit})
        reply = await self._ask(
            self._config.url or TAVILY, {"authorization": f"Bearer {self._key}"}, body
        )
        return [found | {"snippet": found.get("content")} for found in reply["results"]]

    async def _search_wikipedia(self, query: str, limit: int) -> Json:
        api = self._config.url or WIKIPEDIA
        fixed = {"action": "query", "list": "search", "format": "json"}
        asked = urlencode(fixed | {"srsearch": query, "srlimit": limit})
        reply = await self._ask(f"{api}?{asked}", {}, None)
        return [
            {
                "title": page["title"],
                "url": f"{api.rpartition('/')[0]}/index.php?{urlencode({'curid': page['pageid']})}",
                "snippet": html.unescape(_HIGHLIGHT.sub("", page["snippet"])),
            }
            for page in reply["query"]["search"]
        ]

    async def _search_arxiv(self, query: str, limit: int) -> Json:
        # Quoted one by one, so that none of the query is read as a field or an operator.
        words = " AND ".join(f'all:"{word}"' for word in re.findall(r"\w+", query))
        if not words:
            return []
        asked = urlencode({"search_query": words, "max_results": limit})
        url = f"{self._config.url or ARXIV}?{asked}"
        feed = fromstring(await self._fetch(url, {"accept": "application/atom+xml"}, None))
        tags = {"title": "title", "url": "id", "snippet": "summary"}
        return [
            {name: " ".join(entry.findtext(tag, "", _ATOM).split()) for name, tag in tags.items()}
            for entry in feed.iterfind("entry", _ATOM)
        ]

    async def _ask(self, url: str, headers: dict[str, str], body: bytes | None) -> Json:
        return codec.loads(await self._fetch(url, headers, body))

    async def _fetch(self, url: str, headers: dict[str, str], body: bytes | None) -> bytes:
        own = {
            name.lower(): value.get_secret_value() for name, value in self._config.headers.items()
        }
        try:
            async with self._outbound.send(
                url, {"accept": "application/json"} | headers | own, body
            ) as response:
                content, _ = await response.read_up_to(MAX_RESULT_BYTES)
        except (Unreachable, Interrupted) as error:
            raise NotSent(str(error)) from None
        if not response.is_success:
            status = response.status_code
            cause = f"The engine answered {status}."
            if status == 403 and self._config.engine == "searxng":
                cause += " Add json to its search.formats."
            if status == 429 or status >= 500:
                raise NotSent(cause, retry_after=parse_retry_after(response.headers))
            raise ActionFailed(cause)
        return content

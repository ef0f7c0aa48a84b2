"""Presenting MCP servers' tools: their instructions, and a search if there are too many to send.

A search is an action call, so the journal has its result, and a replay shows the same tools.
"""

import math
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, partial

from perdure.core.codec import Json
from perdure.core.messages import Message
from perdure.core.threads import in_thread
from perdure.runtime.actions.action import Action, ActionSpec, CallContext, GrantedAction
from perdure.runtime.actions.names import SEPARATOR, get_server_name
from perdure.runtime.agent.hooks import AgentHook, CallResult, Toolset
from perdure.runtime.workspace.terms import index_terms, query_terms

SEARCH_TOOLS = "search_tools"
MAX_RESULTS = 8
MAX_SHOWN = 48
"""How many found tools stay in the prompt. Those used longest ago make room."""
MAX_LISTED_CHARS = 4000
_NAME_WEIGHT = 3
_SATURATION = 1.2
_WORD_BOUNDARY = re.compile(r"[_-]+|(?<=[a-z0-9])(?=[A-Z])")
_PARAMETERS = {
    "type": "object",
    "properties": {
        "query": {
            "type": "string",
            "minLength": 1,
            "description": "A few words for what the tool should do, or its name.",
        }
    },
    "required": ["query"],
}


def list_deferred(actions: Collection[GrantedAction]) -> dict[str, GrantedAction]:
    """Return those of an agent's actions that its model must search for."""
    return {
        each.name: each
        for each in actions
        if each.search_above is not None and len(actions) > each.search_above
    }


class ServerToolsHook(AgentHook):
    """The hook that gives servers' instructions, and shows each tool that is found or called."""

    def __init__(self, actions: Collection[GrantedAction]) -> None:
        self._deferred = list_deferred(actions)
        self._instructions = {
            f"INSTRUCTIONS FOR THE TOOLS OF {get_server_name(each.name)}": each.instructions
            for each in actions
            if each.instructions
        }
        self._name = SEARCH_TOOLS
        self._shown: dict[str, None] = {}
        """The latest to be found or called is last."""

    async def on_start(self, toolset: Toolset) -> Mapping[str, str]:
        if not self._deferred:
            return self._instructions
        for name in self._deferred:
            toolset.set_hidden(name, True)
        while toolset.find(self._name):
            self._name += "_"
        spec = ActionSpec(
            kind="built_in",
            description=self._describe(),
            parameters=_PARAMETERS,
            effect="read",
            max_result_chars=None,
        )
        # It faces no policy, since it tells only what a shorter list of tools would have told.
        toolset.offer(GrantedAction(self._name, spec, Action(spec, self._search)), is_exempt=True)
        return self._instructions

    async def after_turn(
        self, toolset: Toolset, step: str, results: Sequence[CallResult]
    ) -> list[Message]:
        for record in (each.record for each in results):
            found = record.result if record.action == self._name else [record.action]
            for name in found if isinstance(found, list | dict) else ():
                if name in self._deferred:
                    self._shown.pop(name, None)
                    self._shown[name] = None
                    toolset.set_hidden(name, False)
        for name in list(self._shown)[:-MAX_SHOWN]:
            del self._shown[name]
            toolset.set_hidden(name, True)
        return []

    def _describe(self) -> str:
        by_server: dict[str, list[str]] = {}
        for name in self._deferred:
            by_server.setdefault(get_server_name(name), []).append(name.partition(SEPARATOR)[2])
        lines = [
            "Search for tools that you have not been shown. Those found can be called from your "
            "next turn on. Search before you conclude that there is no tool for a job."
        ]
        for server, tools in by_server.items():
            listed = ", ".join(tools)
            if len(listed) > (room := MAX_LISTED_CHARS // len(by_server)):
                listed = f"{listed[:room].rpartition(', ')[0]}, ..."
            lines.append(f"{server} has {len(tools)}: {listed}")
        return "\n".join(lines)

    async def _search(self, arguments: dict[str, Json], call: CallContext) -> Json:
        names = await in_thread(partial(self._rank, arguments["query"]))
        if not names:
            return "No tool matches. Try other words."
        return {name: self._deferred[name].pinned.description[:200] for name in names}

    def _rank(self, query: str) -> list[str]:
        """Return the best matches: tools that the query names, and then by rare words in common."""
        weights: dict[str, float] = dict.fromkeys(self._index, 0.0)
        for term in query_terms(_split_words(query)):
            having = {name: terms[term] for name, terms in self._index.items() if term in terms}
            for name, times in having.items():
                rarity = math.log(1 + len(self._index) / len(having))
                weights[name] += rarity * times / (times + _SATURATION)
        words = set(re.findall(r"[\w-]+", query))
        named = {name for name in weights if words & {name, name.partition(SEPARATOR)[2]}}
        matches = [name for name, weight in weights.items() if weight or name in named]
        return sorted(matches, key=lambda name: (name not in named, -weights[name]))[:MAX_RESULTS]

    @cached_property
    def _index(self) -> dict[str, Counter[str]]:
        index = {}
        for name, granted in self._deferred.items():
            spec = granted.pinned
            parameters = spec.open_parameters.get("properties", {})
            words = [*[name] * _NAME_WEIGHT, spec.description, *parameters]
            index[name] = index_terms(_split_words(" ".join(words))).counts
        return index


def _split_words(text: str) -> str:
    """Add the parts of names such as `getUser`, and keep such as `GitHub` whole as well."""
    return f"{text.replace('_', ' ')} {_WORD_BOUNDARY.sub(' ', text)}"

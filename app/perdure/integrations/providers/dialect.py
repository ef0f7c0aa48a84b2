"""The protocol and profile by which an alias is asked, and how a refusal corrects them.

No table knows every model, and a deployment may have any name. A refused request costs nothing, so
one that names what the server will not take is made again without it.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from perdure.config.models import ModelConfig
from perdure.config.profiles import ModelProfile
from perdure.core.codec import Json
from perdure.integrations.providers.profiles import OPENAI_HOSTS, find_host, find_profile
from perdure.runtime.models.model import SAMPLING_OPTIONS, ModelFault, ModelRequest

CHAT = "openai"
RESPONSES = "openai-responses"
_ONLY_IN_CHAT = frozenset(
    {
        "audio",
        "modalities",
        "prediction",
        "response_format",
        "stream_options",
        "tool_choice",
        "web_search_options",
    }
)
"""Options that Responses lacks, or takes in another shape."""
_UNSUPPORTED = re.compile(
    r"unsupported|not support|deprecated|unknown (parameter|name|field)|unrecognized"
    r"|extra inputs|not permitted|must be verified"
)
_ENTRY_FOR_FIELD: Mapping[str, tuple[str, Json]] = {
    r"max_completion_tokens['\"`]? instead": ("output_cap_name", "max_completion_tokens"),
    r"reasoning[. ]summar|thinking\.[\w.]*display": ("reasoning_summary", False),
    r"eager_input_streaming": ("eager_tool_input", False),
    r"cache_control|prompt_cache_options": ("cache", "none"),
    r"thinking\.type\.enabled|budget_tokens": ("thinking_budget", False),
}
_VOID_REASONING = re.compile(
    r"bound to a different conversation|invalid .?signature|encrypted.content"
    r"|corrupted thought signature"
)


@dataclass(frozen=True)
class Dialect:
    """A protocol, and the profile to which requests in it are fitted."""

    provider: str
    profile: ModelProfile

    @classmethod
    def from_config(cls, config: ModelConfig) -> "Dialect":
        profile = find_profile(config)
        return cls(RESPONSES if _prefers_responses(config, profile) else config.provider, profile)

    def correct_for(
        self, fault: ModelFault, request: ModelRequest, config: ModelConfig
    ) -> "Dialect | None":
        """Return the dialect that this refusal asks for, if it asks for another."""
        message = str(fault).lower()
        if fault.status in (404, 405) and self.provider != config.provider:
            return replace(self, provider=config.provider)  # a gateway with no Responses
        if fault.status not in (400, 422) or fault.kind:
            return None
        if self.provider == CHAT and self._needs_responses(message, request):
            return replace(self, provider=RESPONSES)
        if not _UNSUPPORTED.search(message):
            return None
        changes = {
            entry: value
            for field, (entry, value) in _ENTRY_FOR_FIELD.items()
            if re.search(field, message) and getattr(self.profile, entry) != value
        }
        sent = SAMPLING_OPTIONS.intersection([*request.options, *config.options]) - {"max_tokens"}
        refused = self.profile.refused_options
        if named := sorted(sent.intersection(re.findall(r"\w+", message)).difference(refused)):
            changes["refused_options"] = (*refused, *named)
        if not changes or changes.keys() & config.profile.model_fields_set:
            return None
        return replace(self, profile=self.profile.model_copy(update=changes))

    def _needs_responses(self, message: str, request: ModelRequest) -> bool:
        is_over_tools = bool(request.tools) and "tool" in message and "reasoning" in message
        return "v1/responses" in message or (self.profile.tools_need_responses and is_over_tools)


def is_void_reasoning(fault: ModelFault) -> bool:
    """Tell whether the provider could not read the signed reasoning that it was sent back."""
    return not fault.retryable and bool(_VOID_REASONING.search(str(fault).lower()))


def _prefers_responses(config: ModelConfig, profile: ModelProfile) -> bool:
    """Tell whether to use Responses.

    Only an alias that names no provider is moved. A name like `openai/gpt-6` is a gateway's.
    """
    options = {*config.options, *config.allowed_options}
    if "provider" in config.model_fields_set or options & _ONLY_IN_CHAT:
        return False
    if re.search(OPENAI_HOSTS, find_host(config)):
        return profile.reasoning_summary
    return profile.tools_need_responses and "/" not in (config.model or "")

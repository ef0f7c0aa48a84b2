"""What a model accepts. The defaults suit a model of which nothing is known."""

from typing import Annotated, Literal

from pydantic import Field

from perdure.core.models import StrictModel

Positive = Annotated[int, Field(ge=1)]


class ModelProfile(StrictModel):
    """The rules of one model at one server. `integrations/providers` has the known ones."""

    # Sizes
    context_tokens: Positive | None = None
    """The most that a prompt may hold."""
    max_output_tokens: Positive | None = None
    max_tools: Positive | None = None
    """In one chat completion."""

    # Options
    refused_options: tuple[str, ...] = ()
    refused_while_reasoning: tuple[str, ...] = ()
    temperature_excludes_top_p: bool = False
    output_cap_name: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    """In chat completions."""

    # Reasoning
    reasoning: Literal["none", "on_request", "by_default"] = "none"
    reasoning_summary: bool = False
    """Whether to ask for a summary of reasoning that would otherwise stay unseen."""
    thinking_budget: bool = True
    """Whether it takes Anthropic's `thinking.budget_tokens`."""
    binds_thinking: bool = False
    """Whether a thinking block is void once anything ahead of it has changed."""
    reasoning_placeholder: Literal["thought_signature", "reasoning_content"] | None = None
    """What must come with a turn, even with one that another model took."""

    # Tools and schemas
    tools_need_responses: bool = False
    """Whether chat completions refuse tools while it reasons."""
    eager_tool_input: bool = False
    """Whether to ask for a call's arguments as they are written."""
    root_unions: bool = False
    """Whether a tool's schema may have `oneOf`, `anyOf` or `allOf` at its root."""
    plain_argument_names: bool = False
    """Whether an argument's name may hold only up to 64 letters, digits and `_.-`."""
    strict_schemas: bool = False
    """Whether an OpenAI protocol enforces only closed schemas of objects."""
    max_optional_fields: int | None = Field(None, ge=0)
    max_union_fields: int | None = Field(None, ge=0)
    """These two are of an answer's schema, in schema mode."""

    # Messages
    alternating_roles: bool = False
    """Whether a user's message may follow only the system's or the assistant's."""
    files_as_images: bool = False
    """Whether chat completions take a PDF only as an `image_url`."""
    cache: Literal["none", "automatic", "cache_control", "prompt_cache_options"] = "none"
    """Whether prompts are cached, and by which field that is steered."""

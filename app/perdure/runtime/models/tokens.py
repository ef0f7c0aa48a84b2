"""Estimating how many tokens a prompt has, with no tokenizer. The estimates lean high."""

import string
from collections.abc import Iterable, Sequence

from perdure.core import codec
from perdure.core.messages import Media, Message, Tool
from perdure.runtime.models.model import ModelRequest

BYTES_PER_TOKEN = 3
MESSAGE_TOKENS = 8
IMAGE_TOKENS = 1600
FILE_BYTES_PER_TOKEN = 100
"""Of base64. Most of a PDF is fonts and pictures."""
_DENSE = (string.digits + string.punctuation).encode()


def estimate_text(text: str) -> int:
    """Count a token for three bytes, and half of one more for each digit or punctuation mark."""
    encoded = text.encode(errors="replace")
    dense = len(encoded) - len(encoded.translate(None, _DENSE))
    return len(encoded) // BYTES_PER_TOKEN + dense // 2


def estimate_messages(messages: Iterable[Message]) -> int:
    total = 0
    for message in messages:
        total += MESSAGE_TOKENS + estimate_text(message.text)
        total += sum(MESSAGE_TOKENS + estimate_text(c.name + c.arguments) for c in message.calls)
        if message.opaque:
            total += len(codec.encode(message.opaque)) // (2 * BYTES_PER_TOKEN)
        total += sum(map(estimate_media, message.media))
    return total


def estimate_media(media: Media) -> int:
    return IMAGE_TOKENS if media.is_image else len(media.data) // FILE_BYTES_PER_TOKEN


def estimate_tools(tools: Sequence[Tool]) -> int:
    return len(codec.encode(tools)) // BYTES_PER_TOKEN if tools else 0


def estimate_request(request: ModelRequest) -> int:
    return estimate_messages(request.messages) + estimate_tools(request.tools)


def cut_to_tokens(text: str, tokens: int) -> str:
    """Return as much of the text's start as is estimated to fit in so many tokens."""
    text = text[: max(tokens, 0) * BYTES_PER_TOKEN + 2]
    while text and (estimate := estimate_text(text)) > tokens:
        text = text[: min(len(text) - 1, len(text) * max(tokens, 0) // max(estimate, 1))]
    return text

"""What tokens cost: by the alias's `price`, or else by the data that genai-prices bundles."""

import re
from functools import cache
from typing import TYPE_CHECKING

from perdure.config.models import ModelConfig, Price
from perdure.core.records import Usage

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider


def compute_cost(config: ModelConfig, usage: Usage) -> float | None:
    """Return the cost in USD, or None if the model has no known price."""
    if config.price:
        return _compute_by_price(config.price, usage)
    if config.provider == "local" or config.model is None:
        return None
    return compute_listed_cost(config.model, config.base_url, usage)


def compute_listed_cost(name: str, base_url: str | None, usage: Usage) -> float | None:
    """Return the cost in USD by the bundled prices, or None if they do not list the model."""
    listed = _find_listed(name, base_url)
    if listed is None:
        return None
    import genai_prices

    provider, model = listed
    read, written = _count_cache_tokens(usage)
    tokens = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=read,
        cache_write_tokens=written,
    )
    return float(model.calc_price(tokens, provider).total_price)


def find_listed_window(config: ModelConfig) -> int | None:
    """Return the window that a hosted provider lists. A name alone says nothing of a server's."""
    if config.model is None or config.base_url is None:
        return None
    listed = _find_listed(config.model, config.base_url)
    if listed is None or not re.match(listed[0].api_pattern, config.base_url):
        return None
    return listed[1].context_window


def _count_cache_tokens(usage: Usage) -> tuple[int, int]:
    """Return how much of the input was read from the cache, and how much was written to it."""
    read = min(usage.cached_tokens or 0, usage.input_tokens)
    return read, min(usage.cache_write_tokens or 0, usage.input_tokens - read)


def _compute_by_price(price: Price, usage: Usage) -> float:
    read, written = _count_cache_tokens(usage)
    parts = [
        (usage.input_tokens - read - written, price.input),
        (read, price.input if price.cached_input is None else price.cached_input),
        (written, price.input if price.cache_write is None else price.cache_write),
        (usage.output_tokens, price.output),
    ]
    return sum(tokens * each for tokens, each in parts) / 1e6


@cache
def _find_listed(model: str, base_url: str | None) -> "tuple[Provider, ModelInfo] | None":
    """Find a model by the server's address if that is known, or else, as at a gateway, by name."""
    from genai_prices.data_snapshot import get_snapshot  # slow to import

    prices = get_snapshot()
    provider = None
    try:
        provider = prices.find_provider(None, None, base_url)
    except LookupError:
        if ":" in model and not model.startswith("ft:"):  # a tag like `:7b`, so it is self-hosted
            return None
    try:
        return prices.find_provider_model(model, provider, None, None)
    except LookupError:
        return None

"""The model families that Perdure knows how to convert from safetensors and to prompt.

Other families differ in their tokenizers and tensors, so they must come as GGUF files.
"""

import json
from dataclasses import dataclass
from pathlib import Path

from perdure.core.codec import Json
from perdure.core.errors import StartupError


@dataclass(frozen=True)
class Family:
    """A family of models that share an architecture and a tokenizer."""

    name: str
    architecture: str
    """`model_type` in the model's configuration, and also llama.cpp's name for it."""
    vocabulary: int
    pre_tokenizer: str
    quantisation: str
    options: dict[str, Json]
    """Sent with every request, unless the alias sets them."""
    preamble_file: str | None = None
    """A Jinja file in this folder, to be put before the model's own chat template."""

    def read_preamble(self) -> str:
        if self.preamble_file is None:
            return ""
        return Path(__file__).with_name(self.preamble_file).read_text()


# Without a cap, models this small can ramble until their context is full.
SMOLLM2 = Family(
    name="SmolLM2",
    architecture="llama",
    vocabulary=49152,
    pre_tokenizer="smollm",
    quantisation="Q8_0",
    options={"temperature": 0, "max_tokens": 512},
)
SMOLLM3 = Family(
    name="SmolLM3",
    architecture="smollm3",
    vocabulary=128256,
    pre_tokenizer="smaug-bpe",
    quantisation="Q4_0",
    # Allowed several calls in a reply, it may write the same one twice.
    options={"temperature": 0, "max_tokens": 1024, "parallel_tool_calls": False},
    preamble_file="smollm3.jinja",
)
FAMILIES = (SMOLLM2, SMOLLM3)


def guess_family(name: str) -> Family | None:
    """Find the family that a model's name mentions."""
    return next((family for family in FAMILIES if family.name.lower() in name.lower()), None)


def identify_family(folder: Path) -> Family:
    """Find the family of the model in `folder`, or raise StartupError."""
    refusal = f"The model in {folder} cannot be converted"
    try:
        config = json.loads((folder / "config.json").read_bytes())
    except (OSError, ValueError) as error:
        raise StartupError(f"{refusal}: {error}") from None
    found = (config.get("model_type"), config.get("vocab_size"))
    for family in FAMILIES:
        if found == (family.architecture, family.vocabulary):
            return family
    names = " and ".join(family.name for family in FAMILIES)
    raise StartupError(
        f"{refusal}: only {names} models can be; name a GGUF repository or file instead"
    )

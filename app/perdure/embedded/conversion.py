"""Converting a SmolLM model's safetensors to a quantised GGUF file, one tensor at a time."""

import json
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType
from numpy.typing import NDArray

from perdure.core.errors import StartupError
from perdure.embedded.families import Family
from perdure.embedded.safetensors import Tensor, list_tensors

_ROWS_AT_ONCE = 256


def convert(folder: Path, family: Family, target: Path) -> None:
    """Write the model in `folder` to `target`, which appears whole or not at all.

    The caller holds a lock on `target`, so the draft that a killed conversion left is overwritten.
    """
    draft = target.with_suffix(".part")
    writer = gguf.GGUFWriter(draft, family.architecture)
    try:
        config = json.loads((folder / "config.json").read_bytes())
        tensors = list_tensors(folder)
        _add_shape(writer, config)
        _add_tokenizer(writer, folder, family)
        _add_tensor_infos(writer, tensors, config, family)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for tensor in tensors:
            writer.write_tensor_data(_convert_tensor(tensor, config, family))
        writer.close()
        draft.replace(target)
    except (OSError, ValueError, KeyError, gguf.QuantError) as error:
        raise StartupError(f"The model in {folder} cannot be converted: {error}") from None
    finally:
        writer.close()
        draft.unlink(missing_ok=True)


def _add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path, family: Family) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    kinds = gguf.TokenType
    tokens = {id: (text, kinds.NORMAL) for text, id in tokenizer["model"]["vocab"].items()}
    for added in tokenizer["added_tokens"]:
        # A control token is left out of a reply's text, which `<tool_call>` must not be.
        kind = kinds.CONTROL if added["special"] else kinds.USER_DEFINED
        tokens[added["id"]] = (added["content"], kind)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(family.pre_tokenizer)
    writer.add_token_list([tokens[id][0] for id in range(family.vocabulary)])
    writer.add_token_types([tokens[id][1] for id in range(family.vocabulary)])
    special = gguf.SpecialVocab(folder, load_merges=True)
    if preamble := family.read_preamble():
        special.chat_template = preamble + (folder / "chat_template.jinja").read_text("utf-8")
    special.add_special_token["bos"] = False
    special.add_to_gguf(writer, quiet=True)


def _add_tensor_infos(
    writer: gguf.GGUFWriter, tensors: list[Tensor], config: dict[str, Any], family: Family
) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for tensor in tensors:
        name = names.get_name(tensor.name, try_suffixes=(".weight",))
        if name is None:
            raise ValueError(f"the tensor {tensor.name} is unknown")
        kind = _choose_quantisation(tensor, family)
        shape = gguf.quant_shape_to_byte_shape(tensor.shape, kind)
        writer.add_tensor_info(name, shape, np.dtype(np.uint8), int(np.prod(shape)), kind)


def _choose_quantisation(tensor: Tensor, family: Family) -> GGMLQuantizationType:
    if len(tensor.shape) == 1:
        return GGMLQuantizationType.F32
    if ".layers." not in tensor.name:  # the embeddings, whose errors reach every token's score
        return GGMLQuantizationType.Q8_0
    return GGMLQuantizationType[family.quantisation]


def _convert_tensor(tensor: Tensor, config: dict[str, Any], family: Family) -> NDArray[Any]:
    rows = tensor.shape[0]
    kind = _choose_quantisation(tensor, family)
    if kind is GGMLQuantizationType.F32:
        return tensor.read_rows(0, rows)
    converted = np.empty(gguf.quant_shape_to_byte_shape(tensor.shape, kind), np.uint8)
    for start in range(0, rows, _ROWS_AT_ONCE):
        stop = min(start + _ROWS_AT_ONCE, rows)
        converted[start:stop] = gguf.quantize(tensor.read_rows(start, stop), kind)
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    if count := heads.get(tensor.name.split(".")[-2]):
        # Transformers keeps each head's rotary halves apart; llama.cpp interleaves them.
        halves = converted.reshape(count, 2, -1, converted.shape[1])
        return halves.swapaxes(1, 2).reshape(converted.shape)
    return converted

"""SmolLM2's safetensors as a Q8_0 GGUF file, without torch.

Other families differ in their tokenizers and tensors, so they are refused, not converted wrongly.
"""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from perdure.runtime.core.errors import StartupError

_SMOLLM_VOCABULARY = 49152
_STORED_AS = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}


def convert(folder: Path, target: Path) -> None:
    draft = target.with_suffix(f".{os.getpid()}.part")
    try:
        config = json.loads((folder / "config.json").read_bytes())
        if (config.get("model_type"), config.get("vocab_size")) != ("llama", _SMOLLM_VOCABULARY):
            raise ValueError("only SmolLM2 models can be; name a GGUF repository or file instead")
        writer = gguf.GGUFWriter(draft, "llama")
        _add_shape(writer, config)
        _add_tokenizer(writer, folder)
        _add_tensors(writer, folder, config)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        draft.replace(target)
    except (OSError, ValueError, KeyError) as error:
        raise StartupError(f"The model in {folder} cannot be converted: {error}") from None
    finally:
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


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    ids: dict[str, int] = tokenizer["model"]["vocab"]
    special = {token["id"] for token in tokenizer["added_tokens"]}
    kinds = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(ids, key=ids.__getitem__))
    writer.add_token_types(
        [kinds.CONTROL if i in special else kinds.NORMAL for i in range(len(ids))]
    )
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)
    writer.add_add_bos_token(False)


def _add_tensors(writer: gguf.GGUFWriter, folder: Path, config: dict[str, Any]) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    q8 = gguf.GGMLQuantizationType.Q8_0
    for name, tensor in _tensors(folder):
        if count := heads.get(name.split(".")[-2]):
            # Transformers keeps each head's rotary halves apart; llama.cpp interleaves them.
            tensor = (
                tensor.reshape(count, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
            )
        if (renamed := names.get_name(name, try_suffixes=(".weight",))) is None:
            raise ValueError(f"the tensor {name} is unknown")
        if tensor.ndim == 2:
            writer.add_tensor(renamed, gguf.quantize(tensor, q8), raw_dtype=q8)
        else:
            writer.add_tensor(renamed, tensor)


def _tensors(folder: Path) -> Iterator[tuple[str, NDArray[np.float32]]]:
    for path in sorted(folder.glob("*.safetensors")):
        data = np.memmap(path, dtype=np.uint8, mode="r")
        body = 8 + int.from_bytes(data[:8].tobytes(), "little")
        header = json.loads(data[8:body].tobytes())
        header.pop("__metadata__", None)
        for name, entry in header.items():
            start, end = entry["data_offsets"]
            values = np.frombuffer(data[body + start : body + end], _STORED_AS[entry["dtype"]])
            if entry["dtype"] == "BF16":  # the upper half of a float32
                values = (values.astype("<u4") << 16).view("<f4")
            yield name, values.astype(np.float32).reshape(entry["shape"])

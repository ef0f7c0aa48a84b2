"""Running a BERT cross-encoder from its safetensors, without torch.

The weights are put into a graph of ONNX Runtime's fused operators, with the matrices in 8 bits.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from tokenizers import Tokenizer

from perdure.embedded.safetensors import list_tensors

_FUSED = "com.microsoft"
_LARGEST_WEIGHT = 63
"""Seven bits, since with eight the sums overflow on processors that lack VNNI."""


class CrossEncoder:
    """A model that scores how well a text answers a query."""

    def __init__(self, folder: Path) -> None:
        config = json.loads((folder / "config.json").read_bytes())
        labels = len(config.get("id2label", ()))
        if (config.get("model_type"), config.get("hidden_act"), labels) != ("bert", "gelu", 1):
            raise ValueError("a local reranker must be a BERT model that gives one score")
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(config["max_position_embeddings"])
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        graph = _Graph(folder, config).build()
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])

    def score(self, query: str, text: str) -> float:
        pair = self._tokenizer.encode(query, text)
        rows = {"word": pair.ids, "token_type": pair.type_ids, "position": range(len(pair.ids))}
        inputs = {name: np.array([row], np.int64) for name, row in rows.items()}
        return float(self._session.run(None, inputs)[0].item())


class _Graph:
    """A builder of the model's graph. Each method returns the name of the value that it adds."""

    def __init__(self, folder: Path, config: dict[str, Any]) -> None:
        self._config = config
        self._tensors = {tensor.name: tensor for tensor in list_tensors(folder)}
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def build(self) -> bytes:
        names = ("word", "token_type", "position")
        tables = [self._read(f"bert.embeddings.{name}_embeddings.weight") for name in names]
        embedded = [
            self._apply("Gather", self._keep(table), name)
            for table, name in zip(tables, names, strict=True)
        ]
        state = self._normalize("bert.embeddings", *embedded)
        for number in range(self._config["num_hidden_layers"]):
            state = self._add_layer(f"bert.encoder.layer.{number}", state)
        first = self._apply("Gather", state, self._keep(np.array(0, np.int64)), axis=1)
        pooled = self._apply("Tanh", self._project("bert.pooler.dense", first))
        score = self._project("classifier", pooled)
        inputs = [helper.make_tensor_value_info(n, TensorProto.INT64, [1, "n"]) for n in names]
        output = helper.make_tensor_value_info(score, TensorProto.FLOAT, [1, 1])
        graph = helper.make_graph(self._nodes, "bert", inputs, [output], self._constants)
        versions = [helper.make_opsetid("", 17), helper.make_opsetid(_FUSED, 1)]
        model = helper.make_model(graph, opset_imports=versions, ir_version=8)
        return bytes(model.SerializeToString())

    def _add_layer(self, layer: str, state: str) -> str:
        parts = [
            self._project(f"{layer}.attention.self.{n}", state) for n in ("query", "key", "value")
        ]
        heads = self._config["num_attention_heads"]
        attended = self._apply("MultiHeadAttention", *parts, domain=_FUSED, num_heads=heads)
        attended = self._project(f"{layer}.attention.output.dense", attended)
        state = self._normalize(f"{layer}.attention.output", attended, state)
        inner = self._project(f"{layer}.intermediate.dense", state)
        inner = self._project(f"{layer}.output.dense", self._apply("Gelu", inner, domain=_FUSED))
        return self._normalize(f"{layer}.output", inner, state)

    def _project(self, name: str, value: str) -> str:
        weight = self._read(f"{name}.weight").T
        scale = np.maximum(np.abs(weight).max(axis=0), 1e-12) / _LARGEST_WEIGHT
        rounded = np.round(weight / scale).astype(np.int8)
        constants = [rounded, scale, np.zeros(len(scale), np.int8), self._read(f"{name}.bias")]
        return self._apply(
            "DynamicQuantizeMatMul", value, *map(self._keep, constants), domain=_FUSED
        )

    def _normalize(self, name: str, *addends: str) -> str:
        weight, bias = (self._keep(self._read(f"{name}.LayerNorm.{n}")) for n in ("weight", "bias"))
        total = self._apply("Sum", *addends)
        epsilon = self._config["layer_norm_eps"]
        return self._apply("LayerNormalization", total, weight, bias, epsilon=epsilon)

    def _read(self, name: str) -> NDArray[np.float32]:
        tensor = self._tensors[name]
        return tensor.read_rows(0, tensor.shape[0])

    def _keep(self, array: NDArray[Any]) -> str:
        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(array, name))
        return name

    def _apply(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"value{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

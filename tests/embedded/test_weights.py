"""Converting and choosing weights, on a one-layer model with SmolLM3's layout."""

import json
import tracemalloc

import gguf
import numpy as np
import pytest

from perdure.config.models import ModelConfig
from perdure.core.errors import StartupError
from perdure.embedded import weights
from perdure.embedded.families import SMOLLM2, SMOLLM3
from perdure.embedded.llama import apply_defaults

WIDTH, HEADS = 64, 2
OWN_TEMPLATE = "{% for m in messages %}{{ m.content }}{% endfor %}"
ADDED = [("<|im_end|>", True), ("<tool_call>", False)]
CONFIG = {
    "model_type": "smollm3",
    "vocab_size": SMOLLM3.vocabulary,
    "num_hidden_layers": 1,
    "num_attention_heads": HEADS,
    "num_key_value_heads": HEADS,
    "max_position_embeddings": 512,
    "hidden_size": WIDTH,
    "intermediate_size": WIDTH,
    "rope_theta": 10000.0,
    "rms_norm_eps": 1e-6,
}


def write_tensor(path, name, values):
    data = (values.view("<u4") >> 16).astype("<u2").tobytes()
    entry = {"dtype": "BF16", "shape": values.shape, "data_offsets": [0, len(data)]}
    header = json.dumps({name: entry}).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header + data)


def write_model(folder, shapes):
    folder.mkdir()
    plain = SMOLLM3.vocabulary - len(ADDED)
    added = [
        {"id": plain + n, "content": text, "special": special}
        for n, (text, special) in enumerate(ADDED)
    ]
    vocabulary = {"vocab": {f"t{id}": id for id in range(plain)}, "merges": ["t 1"]}
    (folder / "tokenizer.json").write_text(json.dumps({"model": vocabulary, "added_tokens": added}))
    (folder / "config.json").write_text(json.dumps(CONFIG))
    (folder / "chat_template.jinja").write_text(OWN_TEMPLATE)
    random, tensors, files = np.random.default_rng(0), {}, {}
    for name, shape in shapes.items():
        tensors[name] = random.random(shape, np.float32) - 0.5
        files[name] = f"model-{len(files)}.safetensors"
        write_tensor(folder / files[name], name, tensors[name])
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    return tensors


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "model"


@pytest.fixture
def tensors(folder):
    shapes = {
        "model.embed_tokens.weight": (700, WIDTH),
        "model.layers.0.self_attn.q_proj.weight": (WIDTH, WIDTH),
        "model.norm.weight": (WIDTH,),
    }
    return write_model(folder, shapes)


def test_a_conversion_keeps_the_values_the_tokens_and_the_template(folder, tensors, tmp_path):
    model = weights.obtain(folder, None, tmp_path / "cache")
    reader = gguf.GGUFReader(model.path)
    kinds = {tensor.name: tensor.tensor_type.name for tensor in reader.tensors}
    assert kinds == {
        "token_embd.weight": "Q8_0",
        "blk.0.attn_q.weight": "Q4_0",
        "output_norm.weight": "F32",
    }
    embeddings, queries, norm = (gguf.dequantize(t.data, t.tensor_type) for t in reader.tensors)
    half = WIDTH // HEADS // 2
    order = [
        2 * half * h + row + shift for h in (0, 1) for row in range(half) for shift in (0, half)
    ]
    expected = list(tensors.values())
    np.testing.assert_allclose(embeddings, expected[0], atol=0.005)
    np.testing.assert_allclose(queries, expected[1][order], atol=0.07)
    np.testing.assert_allclose(norm, expected[2], atol=0.003)

    last_types = reader.fields["tokenizer.ggml.token_type"].contents(slice(-2, None))
    assert last_types == [gguf.TokenType.CONTROL, gguf.TokenType.USER_DEFINED]
    template = reader.fields["tokenizer.chat_template"].contents()
    assert template == SMOLLM3.read_preamble() + OWN_TEMPLATE


def test_a_conversion_holds_neither_the_model_nor_a_tensor_s_floats(folder, tmp_path):
    shapes = {f"model.layers.0.mlp.{name}_proj.weight": (8192, 2048) for name in ("up", "gate")}
    floats = max(tensor.nbytes for tensor in write_model(folder, shapes).values())
    tracemalloc.start()
    try:
        weights.obtain(folder, None, tmp_path / "cache")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < floats


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (
            lambda folder: (folder / "model-1.safetensors").unlink(),
            "model-1.safetensors is missing",
        ),
        (
            lambda folder: (folder / "model-1.safetensors").write_text("<html>.."),
            "not a safetensors",
        ),
        (lambda folder: (folder / "config.json").write_text("{}"), "only SmolLM2 and SmolLM3"),
    ],
)
def test_a_model_that_cannot_be_converted_is_refused(folder, tensors, tmp_path, damage, problem):
    damage(folder)
    with pytest.raises(StartupError, match=problem):
        weights.obtain(folder, None, tmp_path / "cache")
    assert not [path for path in tmp_path.glob("cache/*/*") if path.suffix != ".lock"]


def test_the_fallback_is_used_when_the_hub_refuses_the_default(
    folder, tensors, tmp_path, monkeypatch, caplog
):
    def download(repository, file):
        if repository == weights.DEFAULT:
            raise StartupError("Refused.")
        return folder

    monkeypatch.setattr(weights, "_download", download)
    model = weights.obtain(None, None, tmp_path / "cache")
    assert (model.name, model.family) == ("HuggingFaceTB/SmolLM3-3B", SMOLLM3)
    assert "Refused. Using HuggingFaceTB/SmolLM3-3B" in caplog.text


@pytest.mark.parametrize(
    ("family", "mode"), [(SMOLLM2, "once"), (SMOLLM3, "native"), (None, "native")]
)
def test_only_smollm2_is_made_to_call(family, mode, tmp_path):
    model = weights.Weights("mine", tmp_path, family)
    assert apply_defaults(ModelConfig(provider="local"), model).tool_calls == mode


def test_an_alias_s_own_settings_replace_the_defaults(tmp_path):
    own = {"timeouts": {"idle": 5}, "options": {"temperature": 1}, "schema_mode": False}
    config = ModelConfig.model_validate({"provider": "local"} | own)
    served = apply_defaults(config, weights.Weights("mine", tmp_path, SMOLLM3))
    assert (served.timeouts.idle, served.timeouts.first_event) == (5, 900)
    assert served.options == {"temperature": 1, "max_tokens": 1024, "parallel_tool_calls": False}
    assert (served.schema_mode, served.model) == (False, "mine (SmolLM3)")


def test_no_connection_to_llama_cpp_is_used_twice(tmp_path):
    served = apply_defaults(ModelConfig(provider="local"), weights.Weights("mine", tmp_path, None))
    assert served.headers["connection"].get_secret_value() == "close"

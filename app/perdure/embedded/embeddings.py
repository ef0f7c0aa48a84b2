"""A local embedding model, run by fastembed. It is downloaded and loaded when first needed."""

import importlib.util
import json
import os
import threading
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from perdure.config.retrieval import EmbeddingConfig
from perdure.core.errors import StartupError
from perdure.core.threads import in_thread
from perdure.runtime.workspace.vectors import Vector

if TYPE_CHECKING:
    from fastembed import TextEmbedding

BATCH = 4
"""A batch is padded to its longest text, so large ones only waste a CPU's time and memory."""


class LocalEmbedder:
    """An embedding model that runs in this process."""

    def __init__(self, config: EmbeddingConfig, folder: Path, cache: Path) -> None:
        """Check for the extra.

        `model` is one that fastembed lists, a repository, or a path from `folder`.
        """
        if importlib.util.find_spec("fastembed") is None:
            raise StartupError(
                "retrieval.embedding: a local model needs Perdure's extra `embeddings`. "
                "From a clone: pip install '.[embeddings]'"
            )
        self._config = config
        self._folder = folder
        self._cache = cache / "embeddings"
        self._model: TextEmbedding | None = None
        self._loading = threading.Lock()

    async def __call__(self, texts: list[str]) -> list[Vector]:
        return await in_thread(partial(self._embed, texts))

    def _embed(self, texts: list[str]) -> list[Vector]:
        with self._loading:
            self._model = self._model or self._load()
        return [vector.tolist() for vector in self._model.embed(texts, batch_size=BATCH)]

    def _load(self) -> "TextEmbedding":
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        from fastembed import TextEmbedding
        from fastembed.common.model_description import ModelSource, PoolingType
        from huggingface_hub import snapshot_download

        name = self._config.model
        file = self._config.file
        if name in (listed["model"] for listed in TextEmbedding.list_supported_models()):
            return TextEmbedding(name, cache_dir=str(self._cache))
        path = self._folder / os.path.expanduser(name)
        if not path.is_dir():
            path = Path(snapshot_download(name, allow_patterns=["*.json", file, f"{file}_data"]))
        pooling = path / "1_Pooling" / "config.json"
        by_first = pooling.exists() and json.loads(pooling.read_text()).get(
            "pooling_mode_cls_token"
        )
        own_name = f"perdure/{os.urandom(8).hex()}"  # a name can be registered only once
        TextEmbedding.add_custom_model(
            own_name,
            PoolingType.CLS if by_first else PoolingType.MEAN,
            normalization=True,
            sources=ModelSource(hf=name),
            dim=json.loads((path / "config.json").read_text()).get("hidden_size", 0),
            model_file=file,
        )
        return TextEmbedding(own_name, cache_dir=str(self._cache), specific_model_path=str(path))

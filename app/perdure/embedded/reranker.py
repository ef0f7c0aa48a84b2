"""A local reranker: a BERT cross-encoder. It is downloaded and loaded when first needed."""

import importlib.util
import os
import threading
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from perdure.config.retrieval import RerankConfig
from perdure.core.errors import StartupError
from perdure.core.threads import in_thread

if TYPE_CHECKING:
    from perdure.embedded.cross_encoder import CrossEncoder

_FILES = ["config.json", "tokenizer.json", "model.safetensors"]


class LocalReranker:
    """A reranker that runs in this process, for one search at a time."""

    def __init__(self, config: RerankConfig, folder: Path) -> None:
        """Check for the extra. `model` is a repository, or a path from `folder`."""
        if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime", "tokenizers"))):
            raise StartupError(
                "retrieval.rerank: a local model needs Perdure's extra `rerank`. "
                "From a clone: pip install '.[rerank]'"
            )
        self._name = config.model
        self._folder = folder
        self._model: CrossEncoder | None = None
        self._busy = threading.Lock()

    async def __call__(self, query: str, texts: list[str]) -> list[float]:
        abandoned = threading.Event()
        try:
            return await in_thread(partial(self._score, query, texts, abandoned))
        finally:
            abandoned.set()  # or searches that timed out would keep later ones waiting

    def _score(self, query: str, texts: list[str], abandoned: threading.Event) -> list[float]:
        with self._busy:
            self._model = self._model or self._load()
            return [self._model.score(query, text) for text in texts if not abandoned.is_set()]

    def _load(self) -> "CrossEncoder":
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        from huggingface_hub import snapshot_download

        from perdure.embedded.cross_encoder import CrossEncoder

        path = self._folder / os.path.expanduser(self._name)
        if not path.is_dir():
            path = Path(snapshot_download(self._name, allow_patterns=_FILES))
        return CrossEncoder(path)

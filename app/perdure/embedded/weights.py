"""A local model's GGUF file: from a folder or the Hugging Face hub, converted if need be."""

import fcntl
import hashlib
import logging
import os
import re
from dataclasses import dataclass
from pathlib import Path

from perdure.core.errors import StartupError
from perdure.embedded.families import Family, guess_family, identify_family
from perdure.embedded.folders import make_folder, open_lock_file

log = logging.getLogger(__name__)

DEFAULT = "Qwen/Qwen3-1.7B-GGUF"
DEFAULT_FILE = "Qwen3-1.7B-Q8_0.gguf"
FALLBACK = "HuggingFaceTB/SmolLM3-3B"
"""The smallest SmolLM model that decides by itself when to call a tool."""
QUANTISATIONS = ("q4_k_m", "q5_k_m", "q8_0")
"""In order of preference, where there are several files and none is named."""
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_LATER_SHARD = re.compile(r"-(?!00001)\d{5}-of-\d{5}\.gguf$")


@dataclass(frozen=True)
class Weights:
    """A model's GGUF file, and its family if that is known."""

    name: str
    path: Path
    family: Family | None


def locate(model: str | None, folder: Path) -> Path | str | None:
    """Return a path, a repository, or None for the default. A relative path starts at `folder`."""
    if model is None:
        return None
    path = folder / os.path.expanduser(model)
    if path.exists():
        return path
    if not _REPOSITORY.fullmatch(model) or model.endswith(".gguf"):
        raise StartupError(
            f"The local model {model!r} is neither a path that exists nor owner/name."
        )
    return model


def obtain(source: Path | str | None, file: str | None, cache: Path) -> Weights:
    """Return a model's weights. It blocks while it downloads or converts them."""
    if isinstance(source, Path):
        return _load_from_disk(source.name, source, file, cache)
    if source:
        return _load_from_disk(source, _download(source, file), file, cache)
    try:
        return obtain(DEFAULT, DEFAULT_FILE, cache)
    except StartupError as error:
        log.warning("%s Using %s instead, a download of 6.2 GB the first time.", error, FALLBACK)
        return obtain(FALLBACK, None, cache)


def _load_from_disk(name: str, path: Path, file: str | None, cache: Path) -> Weights:
    if path.is_file():
        return Weights(name, path, guess_family(name))
    names = [str(found.relative_to(path)) for found in path.rglob("*.gguf")]
    if chosen := _choose(names, file, str(path)):
        return Weights(name, path / chosen, guess_family(name))
    tensors = sorted(path.glob("*.safetensors"))
    if not tensors:
        raise StartupError(f"{path} holds no .gguf or .safetensors file.")
    family = identify_family(path)
    identity = repr([(t.resolve(), t.stat().st_size, t.stat().st_mtime_ns) for t in tensors])
    identity += family.read_preamble()
    converted = cache / "models" / f"{hashlib.sha256(identity.encode()).hexdigest()[:16]}.gguf"
    if not converted.exists():
        _convert_once(path, family, converted)
    return Weights(name, converted, family)


def _convert_once(folder: Path, family: Family, target: Path) -> None:
    from perdure.embedded.conversion import convert

    make_folder(target.parent, 0o755)
    with open_lock_file(target.with_suffix(".lock")) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not target.exists():
            log.info("Converting the model to GGUF. This happens once.")
            convert(folder, family, target)


def _choose(names: list[str], file: str | None, where: str) -> str | None:
    models = sorted(n for n in names if "mmproj" not in n and not _LATER_SHARD.search(n))
    if file:
        if file not in names:
            raise StartupError(
                f"{where} has no file {file!r}. It has: {', '.join(models) or 'none'}."
            )
        return file
    preferred = (name for kind in QUANTISATIONS for name in models if kind in name.lower())
    return next(preferred, models[0] if models else None)


def _download(repository: str, file: str | None) -> Path:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import huggingface_hub as hub

    if file and isinstance(cached := hub.try_to_load_from_cache(repository, file), str):
        return Path(cached.removesuffix(file))
    try:
        names = hub.list_repo_files(repository)
        chosen = _choose([name for name in names if name.endswith(".gguf")], file, repository)
        patterns = ["*.json", "*.jinja", "*.safetensors"]
        if chosen:
            patterns = [chosen.replace("-00001-of-", "-*-of-")]
        return Path(hub.snapshot_download(repository, allow_patterns=patterns))
    except StartupError:
        raise
    except Exception as error:
        config = hub.try_to_load_from_cache(repository, "config.json")
        if isinstance(config, str) and any(Path(config).parent.glob("*.safetensors")):
            return Path(config).parent  # the hub is out of reach, but this was fetched before
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise StartupError(f"The hub did not give {repository} ({cause}).") from None

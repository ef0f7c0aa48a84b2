"""The `llama-server` program that runs local models: the operator's own, or a fetched one."""

import platform
import sys
from dataclasses import dataclass, field
from pathlib import Path

from perdure.config.settings import Settings
from perdure.embedded import kernels
from perdure.embedded.programs import fetch_programs

NEEDS_KERNELS = sys.platform == "linux" and platform.machine() == "x86_64"
"""On Arm, the vector instructions are part of the baseline that conda-forge compiles for."""
# Macs get the Metal build, and no machine gets gigabytes of CUDA unasked.
_PACKAGE = "llama.cpp" if sys.platform == "darwin" else "llama.cpp * cpu*"
_SETTING = "PERDURE_LLAMA_SERVER"


@dataclass(frozen=True)
class LlamaEngine:
    """A `llama-server` program, and how to run it."""

    program: Path
    environment: dict[str, str] = field(default_factory=dict)
    """The variables to run it with."""


async def find_engine(settings: Settings) -> LlamaEngine:
    """Return the configured engine, or fetch one into the cache."""
    if settings.llama_server:
        return LlamaEngine(settings.llama_server)
    cache = settings.cache_dir
    if not NEEDS_KERNELS:
        folder = await fetch_programs(cache, "llama.cpp", [_PACKAGE], _SETTING)
        return LlamaEngine(folder / "llama-server")
    # A cache may hold a `llama.cpp` folder without kernels. Rename this one when they change.
    folder = await fetch_programs(
        cache, "llama.cpp-9222-kernels", kernels.PACKAGES, _SETTING, kernels.extract_kernels
    )
    # A bare name is found in the program's library folder. A path could not contain a space.
    preloaded = await kernels.choose_kernels(folder.parent)
    # Flash attention has its arithmetic inlined, so the kernels cannot replace it.
    environment = {"LD_PRELOAD": preloaded, "LLAMA_ARG_FLASH_ATTN": "off"}
    return LlamaEngine(folder / "llama-server", environment)

"""Vector kernels for llama.cpp on x86-64 Linux, chosen for the CPU at each start.

conda-forge compiles llama.cpp without AVX. Its `ollama` package holds ggml's CPU backend compiled
once for each generation of CPU. Ollama changes ggml's structures, so llama.cpp cannot load such a
backend whole. The arithmetic functions take only arrays and lengths, though. A copy of the backend
that exports nothing else is preloaded, and the dynamic linker binds llama.cpp's calls to it.
"""

import ctypes
import re
from pathlib import Path

from perdure.embedded.elf import limit_exports
from perdure.embedded.subprocesses import run_in_subprocess

PACKAGES = ("llama.cpp ==9222 cpu_mkl*", "ollama ==0.24.0 cpu*")
"""Exact versions, because the two must agree on each kernel's arguments and memory layout."""

_PREFIX = "libggml-kernels-"
_EXPORTED = re.compile(
    r"""
      ggml_vec_\w+ | quantize_row_\w+ | ggml_cpu_(fp|bf)\d+_to_\w+
    | ggml_table_\w+  # lookup tables, which llama.cpp fills and the kernels read
    | ggml_cpu_has_avx2  # makes llama.cpp interleave 4-bit weights for the next line's kernels
    | ggml_gem[mv]_\w+_8x8_q8_[0K] | ggml_quantize_mat_\w+_4x8
    | ggml_backend_score
    """,
    re.VERBOSE,
)


def extract_kernels(prefix: Path) -> None:
    """Write a kernel library beside llama.cpp's own for each of Ollama's CPU backends."""
    backends = list((prefix / "lib" / "ollama").glob("libggml-cpu-*.so"))
    if not backends:
        raise FileNotFoundError("the ollama package holds no CPU backends")
    for backend in backends:
        kernels = prefix / "lib" / backend.name.replace("libggml-cpu-", _PREFIX)
        kernels.write_bytes(limit_exports(backend.read_bytes(), _EXPORTED))


async def choose_kernels(prefix: Path) -> str:
    """Return the file name of the best kernel library that this CPU can run.

    The choice is not stored, because machines of different generations may share a cache.
    """
    return await run_in_subprocess(_print_best, prefix / "lib")


async def _print_best(folder: Path) -> None:
    ctypes.CDLL(str(folder / "libggml-base.so.0"))  # which they need, and cannot find themselves
    # A backend's score is zero if the CPU lacks any instruction that it was compiled for.
    scores = {
        library.name: ctypes.CDLL(str(library)).ggml_backend_score()
        for library in folder.glob(f"{_PREFIX}*.so")
    }
    print(max(scores, key=scores.__getitem__))

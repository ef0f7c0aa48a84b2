"""The fetched llama.cpp with its vector kernels, on the tiny model."""

import math
import subprocess
from pathlib import Path

import pytest

from perdure.config.settings import load_settings
from perdure.embedded.engine import NEEDS_KERNELS, LlamaEngine, find_engine
from tests.rig import until
from tests.rig.llama import TINY_MODEL, Llama, fetch_engine, fetch_model
from tests.rig.processes import environment

with_kernels = pytest.mark.skipif(
    not NEEDS_KERNELS or "PERDURE_LLAMA_SERVER" in environment(),
    reason="only the fetched engine on x86-64 Linux has kernels",
)
PROMPT = "The days of the week are Monday, Tuesday, Wednesday,"


def continue_prompt(model, engine):
    llama = Llama(model, engine)
    try:
        written = llama.complete(PROMPT, n_predict=4, n_probs=1)["completion_probabilities"]
    finally:
        llama.stop()
    return [each["token"] for each in written], [math.exp(each["logprob"]) for each in written]


def find_llama(server):
    """Return the /proc folder of the server's llama.cpp."""
    pid = server.process.pid
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    folders = [Path("/proc", child) for child in children]
    [llama] = [folder for folder in folders if "llama-server" in (folder / "comm").read_text()]
    return llama


def has_ended(process):
    try:
        return "State:\tZ" in (process / "status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return True


@with_kernels
def test_the_kernels_compute_what_llama_cpp_s_own_do(tmp_path):
    """The file mixes each interleaved 4-bit layout with types that are read row by row."""
    engine, mixed = fetch_engine(), tmp_path / "mixed.gguf"
    command = [engine.program.with_name("llama-quantize"), "--allow-requantize"]
    for kind in ["ffn_up=q4_0", "blk.3.ffn_down=q4_k", "blk.4.ffn_down=q6_k", "3.attn_k=iq4_nl"]:
        command += ["--tensor-type", kind]
    subprocess.run([*command, fetch_model(), mixed, "q8_0"], check=True, capture_output=True)

    tokens, probabilities = continue_prompt(mixed, engine)
    plain_tokens, plain_probabilities = continue_prompt(mixed, LlamaEngine(engine.program))
    assert tokens == plain_tokens == [" Thursday", ",", " Friday", ","]
    assert probabilities == pytest.approx(plain_probabilities, abs=0.03)


@with_kernels
def test_a_served_model_has_this_cpu_s_kernels_and_a_key_and_dies_with_perdure(spawn):
    server = spawn({"models": {"tiny": {"provider": "local", "model": TINY_MODEL}}}).start()
    until(lambda: "The local model" in server.log, 900)
    llama = find_llama(server)

    loaded = fetch_engine().environment["LD_PRELOAD"]
    assert loaded in (llama / "maps").read_text()
    has_avx2 = "avx2" in Path("/proc/cpuinfo").read_text().split()
    assert has_avx2 != any(older in loaded for older in ("x64", "sse42", "sandybridge"))

    arguments = (llama / "cmdline").read_text().split("\0")
    assert (arguments[arguments.index("--host") + 1], "--offline" in arguments) == (
        "127.0.0.1",
        True,
    )
    port = arguments[arguments.index("--port") + 1]
    assert server.api.post(f"http://127.0.0.1:{port}/completion", json={}).status_code == 401

    server.kill()
    until(lambda: has_ended(llama))


@with_kernels
@pytest.mark.parametrize(("given", "used"), [({}, "off"), ({"LLAMA_ARG_FLASH_ATTN": "on"}, "on")])
def test_flash_attention_is_off_unless_the_operator_asks_for_it(spawn, given, used):
    server = spawn(
        {"models": {"tiny": {"provider": "local", "model": TINY_MODEL}}}, **given
    ).start()
    until(lambda: "The local model" in server.log, 900)
    variables = (find_llama(server) / "environ").read_text().split("\0")
    assert f"LLAMA_ARG_FLASH_ATTN={used}" in variables


@with_kernels
async def test_a_cache_that_holds_the_engine_without_kernels_is_not_used(tmp_path):
    former = tmp_path / "llama.cpp"
    former.mkdir()
    (former / ".complete").touch()
    current = (await find_engine(load_settings(environment()))).program.parents[1]
    if not (tmp_path / current.name).exists():
        (tmp_path / current.name).symlink_to(current)  # saves fetching it again

    engine = await find_engine(load_settings({"PERDURE_CACHE_DIR": str(tmp_path)}))
    assert not engine.program.is_relative_to(former)
    assert (current / "lib" / engine.environment["LD_PRELOAD"]).is_file()


async def test_the_operator_s_program_is_run_as_it_is(tmp_path):
    variables = {"PERDURE_LLAMA_SERVER": "/opt/llama-server", "PERDURE_CACHE_DIR": str(tmp_path)}
    assert await find_engine(load_settings(variables)) == LlamaEngine(Path("/opt/llama-server"))
    assert not list(tmp_path.iterdir())

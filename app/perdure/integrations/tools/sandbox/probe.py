"""Finding out what a provider really isolates here, by running a probe against known targets."""

import json
import os
import socket
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

from perdure.core.records import Isolation
from perdure.integrations.tools.processes import spawning
from perdure.integrations.tools.processes.scratch import scratch_folder
from perdure.integrations.tools.processes.spawning import Launch
from perdure.integrations.tools.sandbox.provider import SandboxJob, SandboxProvider
from perdure.runtime.actions.action import ResourceUnavailable

SECONDS = 60
BARRIERS = [name for name in Isolation.model_fields if name != "provider"]
_SCRIPT = Path(__file__).with_name("probe_script.py")


async def measure_isolation(provider: SandboxProvider) -> Isolation:
    """Return what a provider isolates. Raises ResourceUnavailable if nothing runs in it at all."""
    idler = Launch([*spawning.PYTHON, "-c", "input()"], {})
    async with (
        scratch_folder() as outside,
        scratch_folder() as folder,
        spawning.spawn(idler) as bystander,
    ):
        with ExitStack() as stack:
            targets, listeners = _create_targets(outside, stack)
            targets |= {"process": bystander.pid, "kernel": os.uname().version}
            job = SandboxJob([provider.config.python, "-", json.dumps(targets)], folder, 1 << 20)
            finished = await spawning.run(
                provider.build_launch(job), _SCRIPT.read_bytes(), SECONDS, 1 << 16
            )
            try:
                breached = set(json.loads((folder / "work" / "proof").read_bytes()))
            except (OSError, ValueError):
                raise ResourceUnavailable(f"{finished.stderr_tail}.", provider.remedy) from None
            for barrier, listener in listeners.items():
                with suppress(BlockingIOError):
                    listener.recv(1)
                    breached.add(barrier)
    if provider.config.network:  # a container's network is not the host's loopback, yet it is open
        breached.add("network")
    return Isolation(
        provider=provider.name, **{barrier: barrier not in breached for barrier in BARRIERS}
    )


def _create_targets(
    folder: Path, stack: ExitStack
) -> tuple[dict[str, object], dict[str, socket.socket]]:
    def bind(family: int, type: int, address: object) -> socket.socket:
        listener = stack.enter_context(socket.socket(family, type))
        listener.bind(address)  # type: ignore[arg-type]
        listener.setblocking(False)
        if type == socket.SOCK_STREAM:
            listener.listen()
        return listener

    paths = {name: str(folder / "tmp" / name[0]) for name in ("file", "socket", "datagrams")}
    Path(paths["file"]).touch()
    tcp = bind(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0))
    udp = bind(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0))
    datagrams = bind(socket.AF_UNIX, socket.SOCK_DGRAM, paths["datagrams"])
    bind(socket.AF_UNIX, socket.SOCK_STREAM, paths["socket"])
    if sys.platform == "linux":  # which has abstract sockets too
        bind(socket.AF_UNIX, socket.SOCK_STREAM, f"\0{paths['socket']}")
    for path in (str(folder / "tmp"), *paths.values()):
        Path(path).chmod(0o777)
    folder.chmod(0o711)
    ports = {"tcp": tcp.getsockname()[1], "udp": udp.getsockname()[1]}
    return {**paths, **ports}, {"network": udp, "unix_sockets": datagrams}

"""Finding out which walls a provider really has here, by setting out bait and running a probe."""

import json
import os
import socket
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

from perdure.core.records import Isolation
from perdure.integrations.tools.processes import spawning
from perdure.integrations.tools.processes.scratch import scratch
from perdure.integrations.tools.processes.spawning import Launch
from perdure.integrations.tools.sandbox.provider import SandboxJob, SandboxProvider
from perdure.runtime.actions.action import ResourceUnavailable

SECONDS = 60
WALLS = [name for name in Isolation.model_fields if name != "provider"]
_SCRIPT = Path(__file__).with_name("probe_script.py")


async def observe(provider: SandboxProvider) -> Isolation:
    """Raises ResourceUnavailable if nothing runs in it at all."""
    idler = Launch([*spawning.PYTHON, "-c", "input()"], {})
    async with scratch() as outside, scratch() as folder, spawning.spawned(idler) as bystander:
        with ExitStack() as stack:
            bait, listeners = _set_out(outside, stack)
            bait |= {"process": bystander.pid, "kernel": os.uname().version}
            job = SandboxJob([provider.config.python, "-", json.dumps(bait)], folder, 1 << 20)
            finished = await spawning.run(
                provider.launch(job), _SCRIPT.read_bytes(), SECONDS, 1 << 16
            )
            try:
                breached = set(json.loads((folder / "work" / "proof").read_bytes()))
            except (OSError, ValueError):
                raise ResourceUnavailable(f"{finished.last_words}.", provider.remedy) from None
            for wall, listener in listeners.items():
                with suppress(BlockingIOError):
                    listener.recv(1)
                    breached.add(wall)
    if provider.config.network:  # a container's network is not the host's loopback, yet it is open
        breached.add("network")
    return Isolation(provider=provider.name, **{wall: wall not in breached for wall in WALLS})


def _set_out(folder: Path, stack: ExitStack) -> tuple[dict[str, object], dict[str, socket.socket]]:
    def bound(family: int, type: int, address: object) -> socket.socket:
        listener = stack.enter_context(socket.socket(family, type))
        listener.bind(address)  # type: ignore[arg-type]
        listener.setblocking(False)
        if type == socket.SOCK_STREAM:
            listener.listen()
        return listener

    paths = {name: str(folder / "tmp" / name[0]) for name in ("file", "socket", "datagrams")}
    Path(paths["file"]).touch()
    tcp = bound(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0))
    udp = bound(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0))
    datagrams = bound(socket.AF_UNIX, socket.SOCK_DGRAM, paths["datagrams"])
    bound(socket.AF_UNIX, socket.SOCK_STREAM, paths["socket"])
    if sys.platform == "linux":  # which has abstract sockets too
        bound(socket.AF_UNIX, socket.SOCK_STREAM, f"\0{paths['socket']}")
    for path in (str(folder / "tmp"), *paths.values()):
        Path(path).chmod(0o777)
    folder.chmod(0o711)
    ports = {"tcp": tcp.getsockname()[1], "udp": udp.getsockname()[1]}
    return {**paths, **ports}, {"network": udp, "unix_sockets": datagrams}

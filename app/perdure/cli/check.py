"""`perdure check`: the checks of a start and of a PUT, with nothing served or defined."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

from perdure.cli.process import running_services
from perdure.config.settings import Settings, load_settings
from perdure.runtime.core.declared import read_as
from perdure.runtime.core.documents import read_document
from perdure.runtime.core.errors import Invalid
from perdure.runtime.request import AgentDefinition, FlowDefinition
from perdure.services.access import DEFAULT_TENANT
from perdure.services.planning import Planner


async def problems(
    config_file: Path | None, agents: Sequence[Path], flows: Sequence[Path], *, stored: bool
) -> list[str]:
    """At most one for each file. Raises StartupError for the configuration's."""
    files = [(path, False) for path in agents] + [(path, True) for path in flows]
    with nullcontext(load_settings(os.environ)) if stored else _scratch_settings() as settings:
        async with running_services(settings, config_file, may_own_database=not stored) as running:
            found = [await _problem(running[0].planner, *file) for file in files]
    return [problem for problem in found if problem]


@contextmanager
def _scratch_settings() -> Iterator[Settings]:
    """Loading a configuration shelves its skills, so by default that goes to an empty database."""
    with tempfile.TemporaryDirectory(prefix="perdure-check-") as folder:
        os.chmod(folder, 0o711)  # under root, Postgres is another user
        shared = dict.fromkeys(("database_url", "database_direct_url", "redis_url"))
        yield load_settings(os.environ, Path(folder, "data")).model_copy(update=shared)


async def _problem(planner: Planner, path: Path, is_flow: bool) -> str | None:
    try:
        document = read_document(path.read_bytes())
        if is_flow:
            await planner.check_flow(DEFAULT_TENANT, path.stem, read_as(FlowDefinition, document))
        else:
            await planner.check_agent(DEFAULT_TENANT, read_as(AgentDefinition, document))
    except OSError as error:
        return f"Cannot read {path}: {error.strerror}."
    except (ValueError, Invalid) as error:
        return f"{path}: {error}"
    return None

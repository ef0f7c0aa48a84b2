"""`perdure check`: the checks of a start and of a PUT, with nothing served or defined."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path

from perdure.cli.databases import use_scratch_settings
from perdure.cli.process import open_services
from perdure.config.settings import load_settings
from perdure.core.documents import read_document
from perdure.core.errors import Invalid
from perdure.core.models import read_as
from perdure.features.access.caller import DEFAULT_TENANT
from perdure.features.catalog.service import Catalog
from perdure.features.executions.planning import Planner
from perdure.runtime.actions.policy import Policy
from perdure.runtime.actions.rule_lint import find_unknown_arguments
from perdure.runtime.request import AgentDefinition, FlowDefinition

logger = logging.getLogger(__name__)


async def find_problems(
    config_file: Path | None, agents: Sequence[Path], flows: Sequence[Path], *, stored: bool
) -> list[str]:
    """Return the problems of the configuration's rules, of each file, and of unfinished runs.

    Raises StartupError.
    """
    files = [(path, False) for path in agents] + [(path, True) for path in flows]
    # Loading a configuration stores its skills, so by default that goes to an empty database.
    with (
        nullcontext(load_settings(os.environ))
        if stored
        else use_scratch_settings("check") as settings
    ):
        async with open_services(settings, config_file, may_own_database=not stored) as running:
            services, _ = running
            found = [await _check_file(services.planner, *file) for file in files]
            misspelt = [f"{config_file}: {each}" for each in _find_misspelt_rules(services.catalog)]
            unfit = [problem async for problem in services.workflows.check_under_way()]
    return [*dict.fromkeys(misspelt), *filter(None, found), *unfit]


def _find_misspelt_rules(catalog: Catalog) -> Iterator[str]:
    """Describe the rules that name undeclared arguments.

    A start lets them pass, since an argument need not be declared to be sent.
    """
    config = catalog.config
    named = (tenant for action in config.actions.values() for tenant in action.tenants or ())
    policies: list[tuple[str, Policy]] = [("policy", config.policy)]
    for name, agent in config.agents.items():
        policies += [(f"agents.{name}.policy", policy) for policy in agent.policy]
    for tenant in dict.fromkeys([DEFAULT_TENANT, *named]):
        for name, action in catalog.get_tenant_config(tenant).actions.named.items():
            rules = [(f"actions.{name}.approval", action.spec.approval)]
            rules += [
                (f"{location}[{index}].when", rule.when)
                for location, policy in policies
                for index, rule in enumerate(policy)
                if rule.when and rule.actions == [name]
            ]
            for location, text in rules:
                yield from (
                    f"{location}: {m}" for m in find_unknown_arguments(text, action.spec.parameters)
                )


async def _check_file(planner: Planner, path: Path, is_flow: bool) -> str | None:
    try:
        document = read_document(path.read_bytes())
        if is_flow:
            flow = read_as(FlowDefinition, document)
            warnings = await planner.check_flow(DEFAULT_TENANT, path.stem, flow)
        else:
            warnings = await planner.check_agent(DEFAULT_TENANT, read_as(AgentDefinition, document))
    except OSError as error:
        return f"Cannot read {path}: {error.strerror}."
    except (ValueError, Invalid) as error:
        return f"{path}: {error}"
    for warning in warnings:
        logger.warning("%s: %s", path, warning)
    return None

"""What the released `perdure.client`, `flows`, `plugins`, `testing` and adapters offered.

`released_api.txt` lists them, with their attributes and parameters. At a release, write it anew:

    python -m tests.upgrades.test_public_api > tests/upgrades/released_api.txt
"""

import inspect
import re
from contextlib import suppress
from pathlib import Path

from perdure import client, flows, plugins, testing
from perdure.adapters import openai_agents, pydantic_ai

RELEASED = Path(__file__).with_name("released_api.txt")
INSTANCE_ATTRIBUTE = re.compile(r"\bself\.([a-z]\w*)(?=: .* = | = |, self\.|(?:, \w+)+ = )")


def list_public_api():
    for module in (client, flows, plugins, testing):
        for name in module.__all__:
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))
    for module in (openai_agents, pydantic_ai):  # what their classes inherit is the framework's
        for name in module.__all__:
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            yield path
            if inspect.isfunction(value) or "__init__" in vars(value):
                yield from list_parameters(path, value)


def describe(path, value):
    yield path
    if inspect.isfunction(value) or inspect.ismethod(value):
        yield from list_parameters(path, value)
    elif inspect.isclass(value):
        if not hasattr(value, "model_fields"):
            yield from list_parameters(path, value)
        for name in list_attributes(value):
            yield from describe(f"{path}.{name}", getattr(value, name, None))


def list_parameters(path, function):
    with suppress(ValueError):  # an exception class with the built-in constructor
        for index, parameter in enumerate(inspect.signature(function).parameters.values()):
            if parameter.name == "self" or parameter.name.startswith("_"):
                continue
            if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
                yield f"{path} argument {index}"
            if parameter.kind in (parameter.KEYWORD_ONLY, parameter.POSITIONAL_OR_KEYWORD):
                yield f"{path} keyword {parameter.name}"


def list_attributes(cls):
    names = set()
    for base in cls.__mro__:
        if base.__module__.startswith("perdure."):
            names |= {*vars(base), *inspect.get_annotations(base)}
            names |= set(INSTANCE_ATTRIBUTE.findall(inspect.getsource(base)))
    return sorted(name for name in names - {"model_config"} if not name.startswith("_"))


def test_every_released_name_is_still_offered():
    missing = set(RELEASED.read_text().splitlines()) - set(list_public_api())
    assert sorted(missing) == []


if __name__ == "__main__":
    print("\n".join(list_public_api()))

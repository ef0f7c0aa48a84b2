"""The check that an adapter's framework is installed."""

from importlib.util import find_spec


def require_extra(extra: str, module: str) -> None:
    """Raise an ImportError that names the extra, unless the module that it brings is installed."""
    if find_spec(module) is None:
        raise ModuleNotFoundError(
            f"This adapter needs the module {module}. "
            f"Install Perdure's extra: from a clone, pip install '.[{extra}]'.",
            name=module,
        )

"""Adding a case to a file that people edit."""

import io
import json
import re
import textwrap
from contextlib import suppress
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from perdure.cli.evaluation.cases import EvalFile
from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.documents import read_document
from perdure.core.errors import Invalid, StartupError
from perdure.core.models import read_as
from perdure.core.text import decode_text

_DASH = re.compile(r"^( *)-\s", re.MULTILINE)


def add_case(path: Path, case: dict[str, Json]) -> None:
    """Add a case to a file, which may be new, and keep its form. Raises StartupError."""
    try:
        before = path.read_bytes() if path.exists() else b""
        cases = _read_written_cases(before)
        if any(each["name"] == case["name"] for each in cases):
            raise ValueError(f"it has a case named {case['name']!r}. Give another --name.")
        cases.append(codec.without_surrogates(case))
        form = decode_text(before)
        text = form.normalize()
        if text.lstrip().startswith("{") or path.suffix.lower() == ".json":
            text = f"{json.dumps({'cases': cases}, indent=2, ensure_ascii=False)}\n"
        else:
            text = _extend_yaml(text, cases)
        after = form.encode_like(text)
        _read_written_cases(after)  # so that a case past a limit does not spoil the others
        path.write_bytes(after)
    except OSError as error:
        raise StartupError(f"Cannot add to {path}: {error.strerror}.") from None
    except (ValueError, Invalid) as error:
        raise StartupError(f"Cannot add to {path}: {error}") from None


def _read_written_cases(content: bytes) -> list[dict[str, Json]]:
    document = read_document(content)
    if document in (None, {}, {"cases": None}, {"cases": []}):
        return []
    read_as(EvalFile, document)
    return list(document["cases"])


def _extend_yaml(text: str, cases: list[dict[str, Json]]) -> str:
    """Add the last of the cases. If it can follow the others as they are written, they stay so."""
    dash = _DASH.search(text)
    head = f"{text}\n" if text and not text.endswith("\n") else text
    if read_document(head.encode()) is None:
        head += "cases:\n"
    extended = head + textwrap.indent(_dump(cases[-1:]), dash[1] if dash else "")
    with suppress(ValueError):
        if read_document(extended.encode()) == {"cases": cases}:
            return extended
    comments = "".join(re.findall(r"^#.*\n", head, re.MULTILINE))
    return comments + _dump({"cases": cases})


def _dump(value: Json) -> str:
    yaml = YAML()
    yaml.width = 2**31  # a folded line can lose or gain a space
    text = io.StringIO()
    yaml.dump(_quote_unprintable(value), text)
    return text.getvalue()


def _quote_unprintable(value: Json) -> Json:
    """Copy a value, marking the texts that need escapes: unescaped, U+0085 is read as a space."""
    if isinstance(value, dict):
        return {_quote_unprintable(key): _quote_unprintable(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_quote_unprintable, value))
    is_plain = not isinstance(value, str) or value.isprintable()
    return value if is_plain else DoubleQuotedScalarString(value)

"""YAML and JSON as people save them."""

import json
from collections.abc import Callable
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.paths import Segments
from perdure.core.spaces import explain_odd_space
from perdure.core.text import decode_document

MAX_YAML_CHARACTERS = 2 << 20
MAX_YAML_MARKS = 50_000
"""Each line, comma, colon, dash and bracket may begin a value, and the parser is slow over each."""
MAX_NODES = 200_000
"""Counted with aliases expanded, which a few lines can otherwise make enormous."""

_TYPED = ("null", "bool", "int", "float")
_TEXT = ("str", "timestamp", "value", "merge")
_BEGIN_VALUES = ("\n", "\x85", "\u2028", "\u2029", ",", "[", "{", ": ", "- ", "? ", "-\t")
_TAG = "tag:yaml.org,2002:"

PathPredicate = Callable[[Segments], bool]
"""A function that tells whether it applies to a path in a document."""


def _match_nothing(path: Segments) -> bool:
    return False


def read_document(
    data: bytes, is_text: PathPredicate = _match_nothing, is_word: PathPredicate = _match_nothing
) -> Json:
    """Read JSON, or YAML 1.2, in which `no` and `on` are words. Raises ValueError with the line.

    `is_text` and `is_word` are as for `read_yaml`.
    """
    text = decode_document(data)
    codec.check_density(text)
    try:
        value = codec.loads(text)
    except ValueError:
        value = read_yaml(text, is_text, is_word=is_word)
        codec.check_storable(value)
        return value
    codec.check_storable(value)
    if is_text is _match_nothing:
        return value
    return _restore_numbers(value, json.loads(text, parse_int=str, parse_float=str), is_text, ())


def _restore_numbers(value: Json, typed: Json, is_text: PathPredicate, path: Segments) -> Json:
    """Take each number that is text from `typed`, the same JSON with its numbers as typed."""
    if isinstance(value, dict):
        return {k: _restore_numbers(v, typed[k], is_text, (*path, k)) for k, v in value.items()}
    if isinstance(value, list):
        return [_restore_numbers(v, typed[n], is_text, (*path, n)) for n, v in enumerate(value)]
    return typed if is_text(path) else value


def read_yaml(
    text: str,
    is_text: PathPredicate = _match_nothing,
    *,
    is_word: PathPredicate = _match_nothing,
    trim_blocks: bool = False,
) -> Json:
    """Read YAML 1.2 as JSON values.

    Raises ValueError with the line. Where `is_text`, `1.10` and `true` stay as they were typed.
    Where `is_word`, so does `~`.
    """
    if len(text) > MAX_YAML_CHARACTERS:
        raise ValueError(f"YAML may have at most {MAX_YAML_CHARACTERS} characters; use JSON")
    if sum(map(text.count, _BEGIN_VALUES)) > MAX_YAML_MARKS:
        raise ValueError(
            f"YAML may have at most {MAX_YAML_MARKS} lines, keys, items and commas; use JSON"
        )
    yaml = YAML(typ="safe", pure=True)
    yaml.composer.warn_double_anchors = False  # they are valid, and the warning quotes the text
    try:
        nodes = [node for node in yaml.compose_all(text) if node.value != ""]
        if len(nodes) > 1:
            raise _build_error(nodes[1], "a second document starts here, but there can be only one")
        builder = _Builder(yaml.constructor, is_text, is_word, trim_blocks)
        return builder.build(nodes[0], ()) if nodes else None
    except MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        hint = "; indent with spaces" if "'\\t'" in str(error.problem) else ""
        hint = hint or _explain_space_near(text, error)
        raise ValueError(f"{line}{error.problem}{hint}") from None
    except YAMLError as error:
        raise ValueError(str(error).splitlines()[0]) from None
    except AssertionError:  # which is how the library refuses a version
        raise ValueError("its %YAML line names a version other than 1.1 and 1.2") from None
    except RecursionError:
        raise ValueError("it is nested too deeply, or an alias refers to itself") from None


def _explain_space_near(text: str, error: MarkedYAMLError) -> str:
    """Look for an odd space in the error's line and the lines above, the nearest first."""
    last = error.problem_mark.line if error.problem_mark else 0
    for index, line in reversed(list(enumerate(text.split("\n")[: last + 1]))):
        if hint := explain_odd_space(line, f"line {index + 1}"):
            return hint
    return ""


class _Builder:
    """A converter of YAML nodes to JSON values. A key or a date stays the text that was typed."""

    def __init__(
        self,
        constructor: SafeConstructor,
        is_text: PathPredicate,
        is_word: PathPredicate,
        trim_blocks: bool,
    ) -> None:
        self._constructor = constructor
        self._is_text = is_text
        self._trim_blocks = trim_blocks
        self._is_word = is_word
        self._nodes = 0

    def build(self, node: Node, path: Segments) -> Json:
        self._nodes += 1 + (len(node.value) // 100 if isinstance(node, ScalarNode) else 0)
        if self._nodes > MAX_NODES:
            raise _build_error(node, f"the document expands to more than {MAX_NODES} values")
        tag = str(node.tag).removeprefix(_TAG)
        if isinstance(node, SequenceNode) and tag == "seq":
            return [self.build(child, (*path, index)) for index, child in enumerate(node.value)]
        if isinstance(node, MappingNode) and tag == "map":
            return self._build_mapping(node, path)
        if not isinstance(node, ScalarNode) or tag not in (*_TYPED, *_TEXT):
            raise _build_error(node, f"the tag {tag!r} is not supported")
        if tag in _TEXT or (self._is_word(path) if tag == "null" else self._is_text(path)):
            is_block = node.style in ("|", ">")
            return node.value.rstrip() if is_block and self._trim_blocks else node.value
        try:
            return self._constructor.construct_object(node)
        except (LookupError, ValueError):
            raise _build_error(node, f"{node.value[:40]!r} is not a valid {tag}") from None

    def _build_mapping(self, node: MappingNode, path: Segments) -> dict[str, Json]:
        merged: dict[str, Json] = {}
        own: dict[str, Json] = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise _build_error(key, "a key must be text; put quotes around a {{ expression }}")
            if str(key.tag) == f"{_TAG}merge":
                sources = self.build(value, path)
                for source in reversed(sources) if isinstance(sources, list) else [sources]:
                    if not isinstance(source, dict):
                        raise _build_error(key, "only mappings can be merged")
                    merged |= source
            elif key.value in own:
                raise _build_error(key, f"the key {key.value!r} appears twice")
            else:
                own[key.value] = self.build(value, (*path, key.value))
        return merged | own


def _build_error(node: Any, problem: str) -> ValueError:
    return ValueError(f"line {node.start_mark.line + 1}: {problem}")

"""A `yaml_literal` field that is not streamed as text, and so is parsed when it ends."""

import re

from ruamel.yaml import YAML
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from perdure.core import codec, documents
from perdure.core.paths import Segments
from perdure.runtime.output.fields import FieldPath, FieldUpdate, ParsedAnswer
from perdure.runtime.output.json_reader import JsonReader
from perdure.runtime.output.shape import Shape

_BLOCK_HEADER = re.compile(r"(?<!\S)[|>][1-9+-]{0,2}[ \t\r]*$", re.MULTILINE)
_COMMENT = re.compile(r"[ \t]*#.{0,20}")


class YamlBody:
    """A field that holds YAML."""

    def __init__(self, field_path: FieldPath, shape: Shape) -> None:
        self._field_path = field_path
        self._shape = shape
        self._written: list[str] = []

    @property
    def has_block(self) -> bool:
        return bool(_BLOCK_HEADER.search("".join(self._written)))

    def feed(self, text: str) -> list[FieldUpdate]:
        self._written.append(text)
        return []

    def close(self) -> tuple[list[FieldUpdate], ParsedAnswer | None]:
        written = "".join(self._written).replace("\r", "")
        if not written.strip():
            return [], None
        try:
            value = self._parse(written)
        except ValueError as error:
            return [], ParsedAnswer(problem=f"it is not valid YAML: {error}")
        reader = JsonReader(self._shape, self._field_path)  # which drops undeclared keys
        return reader.feed(codec.dumps(value)) + reader.close(), reader.parsed_answers[0]

    def _parse(self, written: str) -> object:
        try:
            return codec.loads_untrusted(written)
        except ValueError:
            source = f"value: {written}"
        mapping = documents.read_yaml(source, self._is_text, trim_blocks=True)
        if list(mapping) != ["value"]:
            raise ValueError(f"the line of {list(mapping)[1]!r} is not indented")
        codec.check_storable(mapping)
        if "#" in source:
            document = next(YAML(typ="safe", pure=True).compose_all(source))
            _refuse_cut_text(document.value[0][1], self._shape, source)
        return mapping["value"]

    def _is_text(self, segments: Segments) -> bool:
        shape = self._shape.at(segments[1:])
        return shape is not None and shape.is_text


def _refuse_cut_text(node: Node, shape: Shape | None, source: str) -> None:
    """Raise ValueError for text that a comment cuts short.

    To YAML, `issue #12` is `issue` and a comment. The model may have meant either.
    """
    if shape is None:
        return
    if isinstance(node, MappingNode):
        for key, child in node.value:
            _refuse_cut_text(child, shape.key(key.value), source)
    elif isinstance(node, SequenceNode):
        for index, child in enumerate(node.value):
            _refuse_cut_text(child, shape.item(index), source)
    elif isinstance(node, ScalarNode) and node.style not in ('"', "'") and "string" in shape.types:
        may_be_text = shape.is_text or not node.value or str(node.tag).endswith(":str")
        if may_be_text and (comment := _COMMENT.match(source, node.end_mark.index)):
            lost = comment[0].strip()
            raise ValueError(f"{lost!r} would be lost as a comment; quote text that holds a '#'")

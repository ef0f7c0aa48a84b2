"""How each format is asked for, and which reader reads it."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from perdure.runtime.output.fields import OutputReader
from perdure.runtime.output.json_reader import JsonReader
from perdure.runtime.output.markdown_reader import MarkdownReader
from perdure.runtime.output.shape import Shape
from perdure.runtime.output.xml_reader import XmlReader
from perdure.runtime.output.yaml_reader import YamlReader

FormatName = Literal["json", "xml_field", "hybrid", "yaml_literal", "flat_markdown"]
_FITS_A_HEADING = re.compile(r"\w([\w .$/-]{0,198}\w)?")


@dataclass(frozen=True)
class Format:
    """An output format: its reader, and the templates that ask for it."""

    reader: Callable[[Shape], OutputReader]
    rule: str
    text_field: str = ""
    other_field: str = ""
    frame: str = "{}"

    def instructions(self, shape: Shape) -> str:
        """Return the text that asks for this format, which the schema is to follow."""
        if not self.text_field:
            return f"{self.rule} It must fit this JSON Schema:"
        fields = [
            (self.text_field if _is_text(shape, name) else self.other_field).replace("NAME", name)
            for name in shape.fields
        ]
        template = self.frame.format("\n".join(fields))
        if len(shape.keys) > len(shape.fields):
            template += "\nAdd any other field that the schema calls for in the same form."
        return f"{self.rule}\n{template}\nTogether the fields must fit this JSON Schema:"


_FORM = "Give the final answer in exactly this form and nothing else, with each (...) filled in."
_HEADINGS = f"{_FORM} Write text as it is, with no quotes or escapes, and use each heading once."

FORMATS: dict[FormatName, Format] = {
    "json": Format(JsonReader, "Give the final answer as JSON and nothing else."),
    "xml_field": Format(
        XmlReader,
        f"{_FORM} Write text as it is, and escape nothing.",
        '<field name="NAME" type="text">(text)</field>',
        '<field name="NAME" type="json">(JSON)</field>',
        "<output>\n{}\n</output>",
    ),
    "hybrid": Format(
        MarkdownReader, _HEADINGS, "### NAME\n(text)", "### NAME\n```json\n(JSON)\n```"
    ),
    "flat_markdown": Format(MarkdownReader, _HEADINGS, "### NAME\n(text)", "### NAME\n(JSON)"),
    "yaml_literal": Format(
        YamlReader,
        f"{_FORM} Indent every line of text by two spaces.",
        "NAME: |\n  (text)",
        "NAME: (YAML)",
        "<<<BEGIN YAML>>>\n{}\n<<<END YAML>>>",
    ),
}


def explain_json_only(shape: Shape) -> str | None:
    """Return why the other formats cannot write this shape, or None if they can."""
    if shape.types != {"object"} or not shape.fields:
        return "it needs an object with declared fields"
    for name in shape.fields:
        if not _FITS_A_HEADING.fullmatch(name):
            return f"it cannot write the name {name[:200]!r}"
    return None


def choose_format(shape: Shape) -> FormatName:
    """Choose a format for `auto`. Models write long text best where they need not escape it."""
    is_text = [_is_text(shape, name) for name in shape.fields]
    if explain_json_only(shape) or not any(is_text) or len(shape.keys) > len(shape.fields):
        return "json"
    return "xml_field" if all(is_text) else "hybrid"


def _is_text(shape: Shape, name: str) -> bool:
    field = shape.key(name)
    return field is not None and field.is_text

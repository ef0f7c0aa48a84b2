"""What the formats that are zip archives of XML share."""

import io
import posixpath
import re
import zipfile
from typing import NamedTuple
from urllib.parse import unquote
from xml.etree.ElementTree import Element, fromstring

from perdure.integrations.readers.document import Document
from perdure.integrations.readers.pictures import read_embedded_picture

_PICTURE = re.compile(r"(?i).*\.(png|jpe?g|gif|bmp|tiff?|webp|emf|wmf)")


class Relation(NamedTuple):
    """A member that another refers to."""

    kind: str
    part: str


class Package(zipfile.ZipFile):
    """A document's archive."""

    def __init__(self, content: bytes) -> None:
        super().__init__(io.BytesIO(content))

    def list_parts(self, pattern: str) -> list[str]:
        """List the members whose names match, with `9` before `10`."""
        names = filter(re.compile(pattern).fullmatch, self.namelist())
        return sorted(names, key=lambda name: (len(name), name))

    def parse(self, name: str) -> Element:
        """Parse a member as `parse_xml` does. One that is missing is empty."""
        return parse_xml(self.read(name)) if name in self.NameToInfo else Element("missing")

    def find_relations(self, name: str) -> dict[str | None, Relation]:
        """Return the members that one of an Office file refers to, by their ids."""
        folder, file = posixpath.split(name)
        relations = {}
        for each in self.parse(posixpath.join(folder, "_rels", f"{file}.rels")):
            target = posixpath.normpath(posixpath.join("/", folder, each.get("Target", "")))[1:]
            part = target if target in self.NameToInfo else unquote(target)
            if each.get("TargetMode") != "External" and part in self.NameToInfo:
                relations[each.get("Id")] = Relation(each.get("Type", "").rpartition("/")[2], part)
        return relations

    def list_related(self, name: str, *kinds: str) -> list[str]:
        return [part for kind, part in self.find_relations(name).values() if kind in kinds]

    def read_pictures(self, document: Document) -> None:
        for name in filter(_PICTURE.fullmatch, self.namelist()):
            if "thumbnail" not in name.lower():
                read_embedded_picture(self.read(name), document)


def parse_xml(content: bytes) -> Element:
    """Parse XML and drop its namespaces, which differ between editions of one standard.

    Of two attributes such as `id` and `r:id`, the one with a namespace is kept.
    """
    root = fromstring(content)
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        if element.attrib:
            element.attrib = {k.rpartition("}")[2]: v for k, v in sorted(element.items())}
    return root


def find_value(element: Element, path: str, name: str = "val") -> str | None:
    """Return an attribute of the first element on that path."""
    found = element.find(path)
    return None if found is None else found.get(name)

"""Read XML into elements with line numbers. Entities are never expanded or fetched."""

from xml.parsers import expat

import msgspec

from surefoot.errors import BadInput, TooLarge
from surefoot.spec.limits import MAX_DOCUMENT_BYTES, MAX_DOCUMENT_DEPTH
from surefoot.spec.located_tree import Place
from surefoot.spec.sources import file_name, read_file
from surefoot.spec.text import quoted
from surefoot.spec.units import format_bytes


class Element(msgspec.Struct):
    """An XML element, with its location for error messages."""

    tag: str
    attributes: dict[str, str]
    place: Place
    children: list["Element"] = []
    written: str = ""

    def all(self, *tags: str) -> list["Element"]:
        """List the descendants that are reached by following a path of tags."""
        found = [self]
        for tag in tags:
            found = [child for each in found for child in each.children if child.tag == tag]
        return found

    def text(self, tag: str) -> str:
        return next((each.written.strip() for each in self.all(tag)), "")


def read_xml(path: str) -> Element:
    data, name = read_file(path), file_name(path)
    if len(data) > MAX_DOCUMENT_BYTES:
        raise TooLarge(f"{name} is larger than the limit of {format_bytes(MAX_DOCUMENT_BYTES)}.")
    parser, stack = expat.ParserCreate(), [Element("", {}, Place(name))]

    def here() -> Place:
        return Place(name, parser.CurrentLineNumber)

    def begin(tag: str, attributes: dict[str, str]) -> None:
        if len(stack) > MAX_DOCUMENT_DEPTH:
            raise TooLarge(
                f"{here()}: elements are nested more than {MAX_DOCUMENT_DEPTH} levels deep."
            )
        stack[-1].children.append(element := Element(tag, attributes, here()))
        stack.append(element)

    def add_text(text: str) -> None:
        stack[-1].written += text

    def refuse_entity(entity: str, *_: object) -> None:
        raise BadInput(
            f"{here()}: the file uses the entity {quoted(entity)}, but XML entities are not "
            "supported."
        )

    parser.buffer_text = True
    parser.StartElementHandler, parser.CharacterDataHandler = begin, add_text
    parser.EndElementHandler = lambda _: stack.pop()
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
    try:
        parser.Parse(data, True)
    except expat.ExpatError as error:
        cause = expat.ErrorString(error.code)
        raise BadInput(
            f"{Place(name, error.lineno)}: the file is not valid XML: {cause}."
        ) from None
    except (ValueError, LookupError) as error:
        raise BadInput(f"{name}: the file's encoding is not supported: {error}.") from None
    return stack[0].children[0]

"""Read YAML as text with line numbers. Scalars stay as written: `007`, `3.10`, `no`."""

from dataclasses import dataclass
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, ScalarNode

from surefoot.errors import BadInput
from surefoot.spec.sources import decode_marked, file_name, read_file
from surefoot.spec.text import quoted


@dataclass(frozen=True)
class Entry:
    node: Any
    file: str
    line: int

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"

    def text(self) -> str:
        if not isinstance(self.node, ScalarNode):
            raise BadInput(f"{self.place}: expected a single value here.")
        return str(self.node.value)

    def mapping(self) -> dict[str, "Entry"]:
        if self.node is None or (isinstance(self.node, ScalarNode) and not self.node.value):
            return {}
        if not isinstance(self.node, MappingNode):
            raise BadInput(f"{self.place}: expected keys and values here, like name: value.")
        entries: dict[str, Entry] = {}
        for key_node, node in self.node.value:
            entry = Entry(node, self.file, key_node.start_mark.line + 1)
            key = Entry(key_node, self.file, entry.line).text()
            if key in entries:
                first = entries[key].line
                raise BadInput(f"{entry.place}: {quoted(key)} is also set on line {first}.")
            entries[key] = entry
        return entries


def load_yaml(path: str) -> Entry:
    data, name = read_file(path), file_name(path)
    try:
        text = decode_marked(data, name) or data.decode("utf-8-sig")
        return Entry(YAML(typ="base", pure=True).compose(text), name, 1)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{name}:{line}: the text is not UTF-8.") from None
    except RecursionError:
        raise BadInput(f"{name} nests too deeply.") from None
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{name}:{mark.line + 1}" if mark else name
        raise BadInput(f"{place}: not valid YAML: {getattr(error, 'problem', error)}.") from None

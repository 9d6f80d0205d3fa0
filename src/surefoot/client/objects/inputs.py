"""Turn the user's own files, directories and URLs into file objects."""

import os
import posixpath
from collections.abc import Mapping

from surefoot.client.objects.files import File, FileGroup, new_file
from surefoot.client.objects.graph import Graph, Source
from surefoot.client.objects.marks import refuse_marks
from surefoot.client.objects.names import check_suffixes
from surefoot.errors import BadInput
from surefoot.spec import paths, urls
from surefoot.spec.batch_checks import check_characters
from surefoot.spec.located_tree import Place
from surefoot.spec.text import from_system, to_bytes


def normal_path(written: object, root: str, place: Place, keeps_absolute: bool = False) -> str:
    """Return a URL, a path relative to the project, or an absolute path if it is outside."""
    if not isinstance(written, str | os.PathLike):
        raise BadInput(f"{place}: expected a path or a URL, not {type(written).__name__}.")
    text = os.fsdecode(written)
    refuse_marks(text, place, "a file object cannot be used as a path")
    try:
        check_characters(text, "the path")
        if not text or urls.is_url(text):
            return paths.normalize(text)
        whole = posixpath.normpath(posixpath.join(root, from_system(os.path.expanduser(text))))
        path = "." if whole == root else whole.removeprefix(posixpath.join(root, ""))
        if os.path.isabs(os.path.expanduser(text)) and (keeps_absolute or path == "."):
            path = whole
        return paths.normalize(path + "/" if text.endswith("/") else path)
    except BadInput as error:
        raise BadInput(f"{place}: {error}") from None


class Inputs:
    """The inputs of one batch."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._files: dict[str, File] = {}

    def file(self, written: object, place: Place) -> File:
        source = self._source(written, place)
        if source.name not in self._files:
            self._files[source.name] = new_file(source)
        return self._files[source.name]

    def group(self, written: Mapping[str, object], place: Place) -> FileGroup:
        if not isinstance(written, Mapping):
            raise BadInput(
                f'{place}: input_group takes the paths by suffix, as in {{".bam": "a.bam", '
                '".bam.bai": "a.bai"}.'
            )
        check_suffixes(tuple(written), place)
        root = Source(self._graph, place, None, "", False)
        root.members = {suffix: self._source(each, place) for suffix, each in written.items()}
        for member in root.members.values():
            member.root = root
        return FileGroup(root)

    def _source(self, written: object, place: Place) -> Source:
        root = self._graph.root
        path = normal_path(written, root, place)
        is_directory = path.endswith("/") or (
            not urls.is_url(path) and os.path.isdir(to_bytes(posixpath.join(root, path)))
        )
        name = path.rstrip("/") + "/" if is_directory else path
        return Source(self._graph, place, None, name, is_directory)

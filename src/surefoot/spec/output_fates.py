"""Tell which of a job's files are published, which stay in the store, and which are temporary."""

from collections.abc import Iterable, Mapping, Sequence
from enum import Enum

from surefoot.spec import paths
from surefoot.spec.files import File, FileEntry, FileTemplates


class Fate(Enum):
    """What happens to an output after its job has succeeded."""

    PUBLISHED = "published"
    STORED = "stored"
    TEMPORARY = "temporary"

    @classmethod
    def of(cls, entry: FileEntry) -> "Fate":
        if entry.temp:
            return cls.TEMPORARY
        return cls.PUBLISHED if entry.publish else cls.STORED


def withholds(outputs: Iterable[FileEntry]) -> bool:
    """Return whether any of these outputs is not published."""
    return any(entry.temp or not entry.publish for entry in outputs)


class OutputFates:
    """The fates of one job's outputs.

    A side file has the fate of its main file. If one output is inside another, a file has the fate
    of the innermost output that contains it.
    """

    def __init__(
        self, templates: FileTemplates, named: Mapping[str, str], frames: Sequence[str] | None
    ) -> None:
        self._fates: dict[str, Fate] = {}
        for template in templates.outputs:
            fate = Fate.of(template.entry)
            for text in template.texts(named, frames):
                self._fates[text] = fate
                for suffix in template.entry.sides:
                    side = paths.side_file(text.rstrip("/"), suffix)
                    self._fates[paths.normalize_output(side)] = fate
        self._are_all_published = set(self._fates.values()) <= {Fate.PUBLISHED}

    def of(self, path: str) -> Fate:
        places = (path, *(f"{parent}/" for parent in paths.parents(path)))
        return next((self._fates[at] for at in places if at in self._fates), Fate.PUBLISHED)

    def outputs(self, *fates: Fate) -> list[str]:
        """List the outermost of the declared paths that have one of these fates."""
        return paths.outermost(path for path, fate in self._fates.items() if fate in fates)

    def withheld(self) -> list[str]:
        """List the declared paths that publishing does not write to, or write inside."""
        if self._are_all_published:
            return []
        published = self.outputs(Fate.PUBLISHED)
        return [
            path
            for path in self.outputs(Fate.STORED, Fate.TEMPORARY)
            if not any(paths.is_within(path, at) or paths.is_within(at, path) for at in published)
        ]

    def files(self, made: list[File], *fates: Fate) -> list[File]:
        if self._are_all_published:
            return made if Fate.PUBLISHED in fates else []
        return [file for file in made if self.of(file.path) in fates]

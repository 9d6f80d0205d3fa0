"""The kind of task that runs a shell script."""

import posixpath
import shlex
from collections.abc import Callable, Iterator, Mapping

from msgspec.structs import replace

from surefoot.client.objects.graph import Graph, Paths, Source, Task
from surefoot.client.objects.job_keys import ParsedKeys
from surefoot.errors import BadInput
from surefoot.spec.batch import StepSpec
from surefoot.spec.batch_checks import check_characters
from surefoot.spec.limits import MAX_VALUE_BYTES
from surefoot.spec.located_tree import Place
from surefoot.spec.text import printable, quoted, shortened

# A character takes up to four bytes. The rest of the limit is left for `setup`.
_LONGEST_INLINE_CHARACTERS = MAX_VALUE_BYTES // 8
_SHOWN_CHARACTERS = 500


class Command(Task):
    """A job that runs the texts that were given to `Job.run`, as one script."""

    __slots__ = ("_may_fail_quietly", "_parts")

    def __init__(self, graph: Graph, name: str, place: Place, keys: ParsedKeys) -> None:
        super().__init__(graph, name, place, keys)
        self._parts: list[str | Source] = []
        self._may_fail_quietly = False

    def add(self, text: str, place: Place) -> None:
        self.check_is_open(place)
        if not isinstance(text, str):
            raise BadInput(f"{place}: a command must be shell text, not {type(text).__name__}.")
        if not text.strip():
            raise BadInput(f"{place}: the command is empty.")
        check_characters(text, f"{place}: the command")
        parts = self.graph.split(text, place)
        files = [part for part in parts if isinstance(part, Source)]
        if reads := [source for source in files if source.maker is not self]:
            self.depend_on(reads, (), place)
        for source in files:
            if source.maker is self:
                (source.root or source).is_mentioned = True
        if self._parts:
            # `bash -e` goes on after `a && b` or `! a` has failed, unless that is the last command.
            parts.insert(0, "\n(exit $?)\n" if self._may_fail_quietly else "\n")
        self._parts += parts
        self._may_fail_quietly = "&&" in text or "! " in text

    def check(self) -> Iterator[tuple[Place, str]]:
        if not self._parts:
            yield self.place, f"job {quoted(self.name)} has no command. Call its run() method."
            return
        for source in self.made.values():
            if not (named := source.root or source).is_mentioned:
                yield (
                    named.place,
                    f"no command of job {quoted(self.name)} mentions its file "
                    f"{quoted(named.name)}, so the job could not know where to write that file.",
                )

    def identity(self, path_of: Callable[[Source], str]) -> str:
        return "\0".join([part if isinstance(part, str) else path_of(part) for part in self._parts])

    def shown(self, label_of: Callable[[Source], str]) -> str:
        return "".join([part if isinstance(part, str) else label_of(part) for part in self._parts])

    def columns(self) -> tuple[str, ...]:
        return ("command",)

    def row(self, paths: Paths, as_input: Callable[[str], str]) -> list[str]:
        text = "".join([p if isinstance(p, str) else paths.word(p) for p in self._parts])
        script = _linking(links) + text if (links := paths.links()) else text
        if len(script) > _LONGEST_INLINE_CHARACTERS:
            # Linux limits one argument to 128 KiB, which a gather of a few thousand files exceeds.
            shown = printable(shortened(text, _SHOWN_CHARACTERS))
            script = f". ./{as_input(script)}  # {shown}"
        return [script]

    def runnable(self, spec: StepSpec) -> StepSpec:
        return replace(spec, run=None)


def _linking(links: Mapping[str, str]) -> str:
    folders = dict.fromkeys(map(posixpath.dirname, links))
    lines = [f"mkdir -p {folder}" for folder in folders]
    for link, target in links.items():
        whole = target if target.startswith("/") else "../" * link.count("/") + target
        lines.append(f"ln -s {shlex.quote(whole)} {link}")
    return "\n".join(lines) + "\n"

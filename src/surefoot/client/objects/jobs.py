"""The public objects that stand for one job and for one step."""

from collections.abc import Iterable
from typing import NoReturn, Self

from surefoot.client.objects.commands import Command
from surefoot.client.objects.files import File, FileGroup, Outputs, new_file
from surefoot.client.objects.graph import Node, Source, caller, foreign, refuse_pickling
from surefoot.client.objects.names import check_suffixes, checked_name
from surefoot.errors import BadInput
from surefoot.spec.located_tree import Place
from surefoot.spec.text import quoted


class Work:
    """What jobs and steps have in common: a name, an address, and a place in the order."""

    __slots__ = ("_node",)
    _node: Node

    @property
    def name(self) -> str:
        """The name that it was given.

        Example:
            assert batch.job("align").name == "align"
        """
        return self._node.name

    @property
    def address(self) -> str:
        """Its address in the latest submission, as the `surefoot` commands take it.

        Example:
            batch.submit()
            print(job.address)  # 12/align/7
        """
        if not self._node.submitted:
            raise BadInput(f"{caller()}: the {self._node} has no address until it is submitted.")
        return self._node.submitted.address(self._node)

    def after(self, *earlier: "Work | Iterable[Work]") -> Self:
        """Wait until these jobs or steps have succeeded, without reading any of their files.

        Example:
            batch.job("notify").after(load, index).run("curl -X POST localhost:8000/reload")
        """
        place, nodes = caller(), []
        self._node.check_is_open(place)
        for given in earlier:
            is_list = isinstance(given, Iterable) and not isinstance(given, str)
            for each in given if is_list else [given]:  # type: ignore[union-attr]
                if not isinstance(each, Work):
                    raise BadInput(f"{place}: after takes jobs and steps, but was given {each!r}.")
                if each._node.graph is not self._node.graph:
                    raise foreign(place, "job")
                nodes.append(each._node)
        self._node.depend_on((), nodes, place)
        return self

    def __repr__(self) -> str:
        shown = self.address if self._node.submitted else self.name
        return f"<surefoot.{type(self).__name__} {shown}>"

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        refuse_pickling(self)


class Job(Work):
    """One job, which runs a shell script. `Batch.job` makes it.

    Example:
        sort = batch.job("sort", memory="4G")
        sort.run(f"sort {batch.input('words.txt')} > {sort.file('sorted.txt')}")
    """

    __slots__ = ("_named",)
    _node: Command

    def __init__(self, node: Command) -> None:
        self._node = node
        self._named: dict[str, File | FileGroup] = {}

    def run(self, text: str) -> Self:
        """Add shell text to the job's script. The job waits for the jobs whose files are in it.

        Example:
            job.run(f"gunzip < {fetch.file('data.gz')} > {job.file('data')}")
            job.run(f"test -s {job.file('data')}")
        """
        self._node.add(text, caller())
        return self

    def file(self, name: str) -> File:
        """Return a file that this job makes. The same name always gives the same file.

        Example:
            job.run(f"date > {job.file('now.txt')}")
        """
        return self._file(name, False, caller())

    def directory(self, name: str) -> File:
        """Return a directory that this job fills. It exists, empty, when the job starts.

        Example:
            job.run(f"split -l 1000 {reads} {job.directory('parts')}/")
        """
        return self._file(name, True, caller())

    def group(self, name: str, *suffixes: str) -> FileGroup:
        """Return files that this job makes side by side, each named by the root and a suffix.

        Once the group exists, its name alone is enough to get it again.

        Example:
            bam = job.group("sorted", ".bam", ".bam.bai")
            job.run(f"samtools sort -o {bam['.bam']} {reads} && samtools index {bam['.bam']}")
        """
        place, node = caller(), self._node
        plain = checked_name(name, place)
        if found := self._named.get(plain):
            if isinstance(found, FileGroup) and set(suffixes) in (set(), found._files.keys()):
                return found
            raise self._taken(name, place)
        node.check_is_open(place)
        check_suffixes(suffixes, place)
        root = Source(node.graph, place, node, plain, False)
        root.members = {s: Source(node.graph, place, node, plain + s, False) for s in suffixes}
        for member in root.members.values():
            if member.name in node.made:
                raise self._taken(member.name, place)
            member.root = root
        node.made |= {member.name: member for member in root.members.values()}
        group = self._named[plain] = FileGroup(root)
        return group

    def _file(self, name: str, is_directory: bool, place: Place) -> File:
        node, plain = self._node, checked_name(name, place)
        if plain in self._named or plain in node.made:
            found = self._named.get(plain)
            if isinstance(found, File) and node.made[plain].is_directory == is_directory:
                return found
            raise self._taken(name, place)
        node.check_is_open(place)
        source = node.made[plain] = Source(node.graph, place, node, plain, is_directory)
        file = self._named[plain] = new_file(source)
        return file

    def _taken(self, name: str, place: Place) -> BadInput:
        return BadInput(
            f"{place}: job {quoted(self.name)} already has a different file, directory or group "
            f"named {quoted(name)}."
        )


class Step(Work):
    """One command template over a list of items. `Batch.step` makes it.

    Example:
        frames = batch.step("render", each={"range": "1-240"}, outputs=["f/{i:04d}.png"], run="...")
        batch.step("encode", inputs=frames.outputs, outputs=["film.mp4"], run="...")
    """

    __slots__ = ("_outputs",)

    def __init__(self, node: Node, outputs: Iterable[str]) -> None:
        self._node = node
        sources = (Source(node.graph, node.place, node, name, False) for name in outputs)
        self._outputs = Outputs({source.name: new_file(source) for source in sources})

    @property
    def outputs(self) -> Outputs:
        """The step's outputs, for another step's `inputs` or for a job's command.

        Example:
            total.run(f"cat {count.outputs} > {total.file('all')}")
        """
        return self._outputs

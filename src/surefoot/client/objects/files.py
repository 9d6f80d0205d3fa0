"""The public objects that stand for files: one file, a group of files, and a step's outputs."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NoReturn, overload

from surefoot.client.objects.graph import Source, caller, refuse_pickling
from surefoot.client.objects.marks import MARK
from surefoot.client.objects.stored_files import Stored
from surefoot.errors import BadInput
from surefoot.spec.located_tree import Place
from surefoot.spec.text import quoted, suggestion


class File(str):
    """A file or a directory that jobs make or read.

    It is a `str`, so that you can write it in a command. That text is only a stand-in, which
    Surefoot replaces with the path when the batch is planned.

    Example:
        data = fetch.file("data.csv")
        fetch.run(f"make-data > {data}")
        batch.job("count").run(f"wc -l {data}")
    """

    __slots__ = ("_origin",)
    _origin: Source | Stored

    def __repr__(self) -> str:
        origin = self._origin
        maker = origin.job if isinstance(origin, Stored) else origin.maker and origin.maker.name
        return f"<surefoot.File {origin.name!r}{f' of {maker}' if maker else ''}>"

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        refuse_pickling(self)

    def read_bytes(self) -> bytes:
        """Return the content of a job's file, from the store. The job must have succeeded.

        Example:
            batch.submit().wait()
            image = render.file("frame.png").read_bytes()
        """
        return self._stored(caller()).read()

    def read_text(self, encoding: str = "utf-8") -> str:
        """Return the content of a job's file as text. The job must have succeeded.

        Example:
            batch.submit().wait()
            print(count.file("total").read_text())
        """
        return self._stored(caller()).read().decode(encoding)

    def download(self, path: str | os.PathLike[str]) -> Path:
        """Copy a job's file or directory from the store to `path`, and return the absolute path.

        Anything else that is at `path` is moved to `.surefoot/replaced/` beside it.

        Example:
            train.directory("model").download("models/latest")
        """
        stored, whole = self._stored(caller()), os.path.abspath(path)
        stored.download(whole)
        return Path(whole)

    def _stored(self, place: Place) -> Stored:
        origin = self._origin
        if isinstance(origin, Stored):
            return origin
        if not origin.maker:
            raise BadInput(
                f"{place}: {quoted(origin.name, 300)} is an input, and only the files that jobs "
                "make can be read from the store. Open the input itself."
            )
        if not origin.maker.submitted:
            raise BadInput(
                f"{place}: the {origin.maker} has not been submitted, so it has no files yet. Call "
                "batch.submit().wait() first."
            )
        return origin.maker.submitted.stored(origin)


def new_file(origin: Source | Stored) -> File:
    # A file from a handle is in no graph, so every batch takes its mark for another batch's.
    text = origin.graph.mark(origin) if isinstance(origin, Source) else f"{MARK}00000000_0__"
    file = File(text)
    file._origin = origin
    return file


class FileGroup:
    """Files that travel together, and whose paths are one root with different suffixes.

    In a command, the group stands for the root, and `group[suffix]` for one file. A job that uses
    either gets all the files.

    Example:
        genotypes = convert.group("genotypes", ".bed", ".bim", ".fam")
        convert.run(f"plink --vcf {vcf} --make-bed --out {genotypes}")
        batch.job("count").run(f"wc -l {genotypes['.bim']}")
    """

    __slots__ = ("_files", "_mark", "_root")

    def __init__(self, root: Source) -> None:
        self._root = root
        self._mark = root.graph.mark(root)
        self._files = {suffix: new_file(each) for suffix, each in (root.members or {}).items()}

    def __getitem__(self, suffix: str) -> File:
        if suffix not in self._files:
            hint = suggestion(str(suffix), self._files)
            raise BadInput(f"{caller()}: the group has no suffix {quoted(str(suffix))}. {hint}")
        return self._files[suffix]

    def __iter__(self) -> Iterator[File]:
        return iter(self._files.values())

    def __len__(self) -> int:
        return len(self._files)

    def __str__(self) -> str:
        return self._mark

    def __repr__(self) -> str:
        return f"<surefoot.FileGroup {' '.join(self._files)}>"

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        refuse_pickling(self)


class Outputs(Sequence[File]):
    """The outputs of a step, by position or by name. Each stands for the files of all its jobs.

    Example:
        align = batch.step("align", each={"sheet": "samples.csv"}, run="...",
                           outputs={"bam": "bam/{sample}.bam", "log": "log/{sample}.txt"})
        batch.step("archive", inputs=align.outputs, outputs=["all.tar"], run="...")
        merge.run(f"samtools merge {merge.file('all.bam')} {align.outputs['bam']}")
    """

    __slots__ = ("_files",)

    def __init__(self, files: Mapping[str, File]) -> None:
        self._files = files

    @overload
    def __getitem__(self, key: int | str) -> File: ...
    @overload
    def __getitem__(self, key: slice) -> Sequence[File]: ...
    def __getitem__(self, key: int | str | slice) -> File | Sequence[File]:
        if not isinstance(key, str):
            return list(self._files.values())[key]
        if key not in self._files:
            hint = suggestion(key, (name for name in self._files if name.isidentifier()))
            raise BadInput(f"{caller()}: the step has no output named {quoted(key)}. {hint}")
        return self._files[key]

    def __len__(self) -> int:
        return len(self._files)

    def __str__(self) -> str:
        return " ".join(self._files.values())

    def __repr__(self) -> str:
        return f"<surefoot.Outputs {' '.join(self._files)}>"

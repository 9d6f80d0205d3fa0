"""The inputs and outputs that steps declare, and what nodes found when they looked inputs up."""

from collections.abc import Iterable, Iterator

from surefoot.ledger.drivers.base import Row
from surefoot.ledger.tables.base import Tables
from surefoot.protocol import codec
from surefoot.spec.files import File, InputRequest, OutputPath, Reference
from surefoot.spec.text import to_bytes


def output_key(destination: str, path: str) -> bytes:
    """Return the absolute path of an output, in the form that the ledger stores and sorts."""
    return to_bytes(destination + path.rstrip("/"))


class InputRow(Row):
    """What one path or pattern among a step's inputs refers to."""

    entry: int
    """The index in the step's list of inputs."""
    text: bytes
    refs: bytes

    def references(self) -> list[Reference]:
        return codec.decode(self.refs, list[Reference])


class OutputRow(Row):
    """An output that a job declares."""

    path: bytes
    """The output's key, from `output_key`."""
    step: int
    position: int
    number: int
    """The output's place among all the outputs of its step."""
    declared: bytes

    def output(self) -> OutputPath:
        return codec.decode(self.declared, OutputPath)


class DeclaredFileReads(Tables):
    """Looks up declared inputs and outputs."""

    def input(self, step: int, wanted: InputRequest) -> list[Reference]:
        data = self._database.first_value(
            bytes, "input", step=step, entry=wanted.entry, text=to_bytes(wanted.text)
        )
        return codec.decode(data, list[Reference]) if data else []

    def inputs_after(self, step: int, entry: int, text: bytes, limit: int) -> list[InputRow]:
        return self._database.all(
            InputRow, "inputs_after", step=step, entry=entry, text=text, limit=limit
        )

    def inputs_of_batch(self, batch: int) -> Iterator[InputRow]:
        return self._database.stream(InputRow, "inputs", batch=batch)

    def outputs(self, batch: int) -> list[OutputRow]:
        return self._database.all(OutputRow, "outputs", batch=batch)

    def outputs_at(self, batch: int, keys: Iterable[bytes]) -> list[OutputRow]:
        return self._database.among(OutputRow, "outputs_at", keys, batch=batch)

    def outputs_between(self, batch: int, low: bytes, high: bytes) -> list[OutputRow]:
        return self._database.all(OutputRow, "outputs_between", batch=batch, low=low, high=high)

    def first_output(self, batch: int, low: bytes, high: bytes) -> OutputRow | None:
        """Return the first output whose key is at least `low` and less than `high`."""
        return self._database.first(OutputRow, "first_output", batch=batch, low=low, high=high)

    def lookup_result(self, batch: int, target: str) -> list[File] | None:
        """Return what a node found at a URL, path or image, or None if no node has looked yet."""
        data = self._database.first_value(bytes, "finding", batch=batch, target=to_bytes(target))
        return codec.decode(data, list[File]) if data else None


class DeclaredFileWrites(DeclaredFileReads):
    """Saves declared inputs and outputs."""

    def insert_inputs(self, step: int, bound: Iterable[tuple[int, str, list[Reference]]]) -> None:
        """Save what each (entry, text) among the step's inputs refers to."""
        rows = [
            {"step": step, "entry": entry, "text": to_bytes(text), "refs": codec.encode(references)}
            for entry, text, references in bound
        ]
        self._database.write("insert_input", rows)

    def insert_outputs(
        self,
        batch: int,
        step: int,
        destination: str,
        declared: Iterable[tuple[int, OutputPath]],
        first_number: int,
    ) -> None:
        """Save outputs, each of which comes with the position of its job."""
        rows = [
            {
                "batch": batch,
                "path": output_key(destination, output.path),
                "step": step,
                "position": position,
                "number": number,
                "declared": codec.encode(output),
            }
            for number, (position, output) in enumerate(declared, first_number)
        ]
        self._database.write("insert_output", rows)

    def save_lookup_result(self, batch: int, target: str, files: list[File]) -> None:
        answer = codec.encode(files)
        self._database.run("insert_finding", batch=batch, target=to_bytes(target), answer=answer)

    def forget_empty_lookups(self, batch: int) -> None:
        self._database.run("delete_empty_findings", batch=batch, empty=b"[]")

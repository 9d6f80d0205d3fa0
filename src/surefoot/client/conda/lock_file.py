"""Read and write a lock file, which has the exact packages of each environment that was solved."""

import os
from collections.abc import Mapping
from typing import Literal

import msgspec

from surefoot.conda.requests import Wanted
from surefoot.errors import BadInput
from surefoot.home import current_umask
from surefoot.spec.conda import CondaPackage
from surefoot.storage.local import files

NAME = "surefoot.lock"
Solutions = dict[Wanted, tuple[CondaPackage, ...]]


class _Entry(Wanted, frozen=True):
    packages: tuple[CondaPackage, ...]


class _Lock(msgspec.Struct):
    format: Literal[1]
    conda: list[_Entry]


def read(path: str) -> Solutions:
    try:
        with open(path, "rb") as file:
            entries = msgspec.json.decode(file.read(), type=_Lock).conda
        for entry in entries:
            if not entry.packages or not all(each.can_be_downloaded for each in entry.packages):
                raise ValueError("a package, a checksum or a location is missing")
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}.") from None
    except (msgspec.DecodeError, ValueError) as error:
        raise BadInput(
            f"{path} is not a valid lock file: {error}. Restore it, or delete it to solve its "
            "environments again."
        ) from None
    return {Wanted(e.specs, e.channels, e.platform): tuple(sorted(e.packages)) for e in entries}


def add(path: str, solutions: Mapping[Wanted, tuple[CondaPackage, ...]]) -> None:
    """Add or replace entries. The others stay, since other workflows may share the directory."""
    merged = read(path) | dict(solutions)
    entries = [_Entry(w.specs, w.channels, w.platform, merged[w]) for w in sorted(merged)]
    text = msgspec.json.format(msgspec.json.encode(_Lock(1, entries)))
    target = os.fsencode(os.path.realpath(path))
    draft = b"%s.%s.part" % (target, os.urandom(4).hex().encode())
    try:
        files.write(draft, [text, b"\n"], 0o666 & ~current_umask())
        files.sync(draft)
        os.rename(draft, target)
    finally:
        files.remove(draft)

"""List the packages of an environment that the user has built."""

import io
import os
from functools import lru_cache
from glob import escape, glob
from hashlib import sha256

import msgspec

from surefoot.conda.requests import BadEnvironment
from surefoot.spec.conda import CondaEnvironment, CondaPackage, changes
from surefoot.spec.text import to_bytes
from surefoot.storage.local.digests import contents_of


class _Record(msgspec.Struct):
    """The part of a file in `conda-meta` that identifies its package."""

    name: str
    version: str
    build: str
    sha256: str | None = None
    md5: str | None = None


def packages_in(prefix: str) -> tuple[CondaPackage, ...]:
    """List what conda and pip have installed. Only records that have changed are read again."""
    if not os.path.isdir(f"{prefix}/conda-meta"):
        cause = "has no conda-meta directory" if os.path.exists(prefix) else "does not exist"
        raise BadEnvironment(f"{prefix} is not a conda environment, because it {cause}")
    patterns = "conda-meta/*.json", "lib/python*/site-packages/*.dist-info/RECORD"
    try:
        paths = sorted(path for each in patterns for path in glob(f"{escape(prefix)}/{each}"))
        return _read(tuple((path, os.stat(path).st_ctime_ns) for path in paths), os.geteuid())
    except OSError as error:
        raise BadEnvironment(
            f"cannot read {os.fsdecode(error.filename or prefix)}: {error.strerror}"
        ) from None


@lru_cache(64)
def _read(records: tuple[tuple[str, int], ...], _reader: int) -> tuple[CondaPackage, ...]:
    """The reader's user id is in the cache's key, because another account may not read these."""
    found = (_of_conda(path) if path.endswith(".json") else _of_pip(path) for path, _ in records)
    return tuple(sorted({package for package in found if package}))


def _of_conda(path: str) -> CondaPackage:
    try:
        record = msgspec.json.decode(contents_of(to_bytes(path)), type=_Record)
    except msgspec.DecodeError as error:
        raise BadEnvironment(f"{path} is damaged: {error}") from None
    checksum = (record.sha256 or record.md5 or "").lower()
    return CondaPackage(record.name, record.version, record.build, checksum)


def _of_pip(path: str) -> CondaPackage | None:
    folder = os.path.dirname(path)
    installer = to_bytes(f"{folder}/INSTALLER")
    if os.path.exists(installer) and contents_of(installer).strip() == b"conda":
        return None
    name, _, version = os.path.basename(folder).removesuffix(".dist-info").rpartition("-")
    with io.BytesIO(contents_of(to_bytes(path))) as file:
        # Lines for scripts are left out, because their checksums depend on the environment's path.
        lines = sorted(line for line in file if not line.startswith(b"../"))
    return CondaPackage(name, version, "pypi", sha256(b"".join(lines)).hexdigest())


def check_unchanged(environment: CondaEnvironment) -> None:
    """Refuse an existing environment that no longer has the packages in its step's cache key."""
    assert environment.prefix
    now = msgspec.structs.replace(environment, packages=packages_in(environment.prefix))
    if change := next(changes(environment.identity(), now.identity()), None):
        raise BadEnvironment(
            f"{environment.prefix} is not as it was when the batch was submitted: {change}"
        )

"""Describe a step's conda environment: what the user asked for, and the packages that it got.

Nothing here reads a file or a channel. `client.conda` fills in the packages at submission.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from hashlib import sha256
from typing import Annotated

import msgspec
from msgspec import Meta

from surefoot.errors import BadInput
from surefoot.spec.paths import is_within
from surefoot.spec.text import counted, quoted, to_bytes

NONE = "none"
"""The value with which a step does without the environment in `defaults`."""
ACTIVATION_VARIABLE = "SUREFOOT_ACTIVATE"
ACTIVATE = f'eval "${{{ACTIVATION_VARIABLE}:?}}"; '
"""Bash code that activates the environment. Only the node knows where that environment is."""
_ACTIVE_PREFIX = re.compile(r"CONDA_PREFIX(_\d+)?|VIRTUAL_ENV")
# These describe an active environment, or would put its libraries before those of another.
_OF_ACTIVE_ENVIRONMENT = re.compile(
    rf"{_ACTIVE_PREFIX.pattern}|VIRTUAL_ENV_PROMPT|CONDA_(DEFAULT_ENV|SHLVL|PROMPT_MODIFIER)"
    r"|CONDA_(STACKED|BACKUP)_\w+|PYTHON(PATH|HOME)|PERL5?LIB|R_LIBS(_USER|_SITE)?"
)
_FILE_SUFFIXES = (".yaml", ".yml")
# A name starts with a letter, so "numpy >=2,<3 scipy" is two packages.
_BETWEEN_PACKAGES = re.compile(r"[\s,]+(?=[A-Za-z_])")


class CondaPackage(msgspec.Struct, frozen=True, order=True):
    """One exact package of an environment."""

    name: str
    version: str
    build: str
    """The build string. It is `pypi` for a package that pip put in an existing environment."""
    checksum: Annotated[str, Meta(pattern=r"\A([0-9a-f]{64}|[0-9a-f]{32}|)\Z")]
    """The archive's SHA-256, or its MD5 if the channel gives no SHA-256.

    It is empty only in an existing environment that records neither.
    """
    location: str = ""
    """The archive's URL, or CHANNEL/SUBDIR/FILE for a named channel, which any mirror can serve.

    It is empty in an existing environment.
    """

    @property
    def can_be_downloaded(self) -> bool:
        is_archive = re.fullmatch(r".+/[\w-]+/[^/]+\.(conda|tar\.bz2)", self.location)
        return bool(self.checksum and is_archive)


class CondaEnvironment(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The `conda` key of a step. The user gives one of `file`, `specs` and `prefix`."""

    file: str | None = None
    """The absolute path of an environment file."""
    specs: tuple[str, ...] = ()
    prefix: str | None = None
    """The absolute path of an existing environment, which Surefoot neither builds nor removes."""
    directory: str = ""
    """The folder of the workflow or module that has the key. A lock file may be there."""
    platform: str = ""
    """The platform that the packages were solved for, such as linux-64."""
    packages: tuple[CondaPackage, ...] = ()
    """Every package, sorted by name. This is empty until submission, and in an omitted step."""
    variables: dict[str, str] = {}
    """The variables that the environment sets, apart from those that its packages set."""

    def digest(self) -> str:
        """Identify the packages, wherever they were downloaded from."""
        lines = (f"{p.name} {p.version} {p.build} {p.checksum}\n" for p in self.packages)
        return sha256(to_bytes("".join(lines))).hexdigest()

    def identity(self) -> dict[str, object]:
        """Return the environment's part of a cache key.

        The digest alone would do for the key. The versions are there so that `why` can name one.
        """
        return {
            "digest": self.digest(),
            "packages": {each.name: f"{each.version} {each.build}" for each in self.packages},
            "variables": dict(sorted(self.variables.items())),
        }

    def in_words(self) -> str:
        asked = self.file or self.prefix or ", ".join(self.specs)
        return f"{asked} ({counted(len(self.packages), 'package')})" if self.packages else asked


def parse_conda(written: str | Sequence[str], directory: str) -> CondaEnvironment | None:
    """Read the value of a `conda` key, in which a relative path starts from `directory`."""
    texts = [each.strip() for each in ([written] if isinstance(written, str) else written)]
    if texts in ([], [""], [NONE]):
        return None
    if len(texts) == 1 and _is_path(text := texts[0]):
        path = os.path.normpath(os.path.join(directory, os.path.expanduser(text)))
        if text.lower().endswith(_FILE_SUFFIXES):
            return CondaEnvironment(file=path, directory=directory)
        return CondaEnvironment(prefix=path, directory=directory)
    specs = _BETWEEN_PACKAGES.split(texts[0]) if isinstance(written, str) else texts
    for spec in specs:
        if not spec or _is_path(spec):
            raise BadInput(
                f"conda lists {quoted(spec)}, which is not a package. Give a list of packages, or "
                "one environment file, or the path of one existing environment."
            )
    return CondaEnvironment(specs=tuple(specs), directory=directory)


def _is_path(text: str) -> bool:
    return "::" not in text and ("/" in text or text.lower().endswith(_FILE_SUFFIXES))


def without_active_environment(variables: Mapping[str, str]) -> dict[str, str]:
    """Remove the conda or virtual environment that is active in these variables.

    That environment is not in the cache key of a step with `conda`, so its jobs must not find it.
    """
    active = (value for name, value in variables.items() if _ACTIVE_PREFIX.fullmatch(name))
    # The system's own programs are needed even if someone has installed conda among them.
    prefixes = {each.rstrip("/") for each in active} - {"", "/usr"}
    kept = {}
    for name, value in variables.items():
        parts = value.split(":")
        if name not in ("HOME", "PWD", "TMPDIR"):
            parts = [part for part in parts if not any(is_within(part, p) for p in prefixes)]
        if parts and not _OF_ACTIVE_ENVIRONMENT.fullmatch(name):
            kept[name] = ":".join(parts)
    return kept


def is_plain_word(value: str) -> bool:
    """Say whether a value can be no more than a version, or part of the name of a package or file.

    Any other value could name a channel or an uploaded file, and so run a stranger's code.
    """
    return re.fullmatch(r"[\w.*+-]*", value, re.ASCII) is not None


def changes(before: object, now: object) -> Iterator[str]:
    """Describe how two values of `CondaEnvironment.identity` differ. None means no environment."""
    if not (isinstance(before, Mapping) and isinstance(now, Mapping)):
        if before != now:
            yield f"the conda environment {'is new' if now else 'was removed'}"
        return
    old, new = before["packages"], now["packages"]
    for name in (name for name in new if old.get(name, new[name]) != new[name]):
        versions = old[name].split()[0], new[name].split()[0]
        was, is_now = versions if versions[0] != versions[1] else (old[name], new[name])
        yield f"the conda package {quoted(name)} changed from {was} to {is_now}"
    yield from (f"the conda package {quoted(name)} is new" for name in new if name not in old)
    yield from (f"the conda package {quoted(name)} was removed" for name in old if name not in new)
    if old == new and before["digest"] != now["digest"]:
        yield "a conda package has the same version and build as before, but another checksum"
    if before["variables"] != now["variables"]:
        yield "the variables of the conda environment changed"

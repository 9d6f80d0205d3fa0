"""Summarise what is installed in the submitter's active environments.

A cache key has only an environment's path. With this summary, a provenance record also matches an
environment at another path that has the same packages.
"""

import glob
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from hashlib import sha256


def installed_in(variables: Mapping[str, str]) -> dict[str, str]:
    """Map each variable that names a readable environment to a checksum of its packages."""
    found = {}
    for name, describe in (("VIRTUAL_ENV", _virtualenv), ("CONDA_PREFIX", _conda)):
        with suppress(OSError, UnicodeError):
            if (prefix := variables.get(name)) and (facts := sorted(describe(prefix))):
                found[name] = sha256(ascii(facts).encode()).hexdigest()[:32]
    return found


def _virtualenv(prefix: str) -> Iterator[str]:
    with open(f"{prefix}/pyvenv.cfg") as file:
        pairs = (line.partition("=") for line in file)
        config = {name.strip(): value.strip() for name, _, value in pairs}
    if config.get("include-system-site-packages", "").lower() == "true":
        return  # Its other packages are somewhere else.
    yield f"python {config.get('version') or config.get('version_info')}"
    yield from _python_packages(prefix)


def _conda(prefix: str) -> Iterator[str]:
    yield from (name for name in os.listdir(f"{prefix}/conda-meta") if name.endswith(".json"))
    yield from _python_packages(prefix)


def _python_packages(prefix: str) -> Iterator[str]:
    yield f"machine {os.uname().machine}"
    yield from (f"bin/{name}" for name in os.listdir(f"{prefix}/bin") if name != "__pycache__")
    for folder in glob.glob(f"{glob.escape(prefix)}/lib/python*/site-packages"):
        for name in set(os.listdir(folder)) - {"__pycache__"}:
            yield name
            if name.endswith((".egg-link", ".pth")):
                yield _contents(f"{folder}/{name}")
            elif name.endswith(".dist-info"):
                # A version does not identify a package that came from a directory or a repository.
                with suppress(FileNotFoundError):
                    yield _contents(f"{folder}/{name}/direct_url.json")


def _contents(path: str) -> str:
    with open(path, "rb") as file:
        return f"{os.path.basename(path)} {sha256(file.read()).hexdigest()}"

"""Find the installed distribution that a file belongs to, without reading all their metadata."""

import hashlib
import os
from pathlib import Path
from typing import NamedTuple


class Distribution(NamedTuple):
    """`label` has the name and version. `metadata` is a path that changes if it is reinstalled."""

    label: str
    metadata: str


def owner_of(root: str, relative_path: str) -> Distribution | None:
    """The distribution that installed a file under `root`, which is an entry of `sys.path`.

    An editable install lists none of its source files, so they have no owner.
    """
    top = relative_path.split("/")[0].split(".")[0]
    try:
        entries = [name for name in os.listdir(root) if name.endswith((".dist-info", ".egg-info"))]
    except OSError:
        return None
    # Most distributions are named after their package, so the first one read is usually right.
    entries.sort(key=lambda name: (_project(name) != top.lower(), name))
    is_site = os.path.basename(root) in ("site-packages", "dist-packages")
    line = b"\n" + os.fsencode(relative_path) + b","
    for entry in entries:
        metadata = Path(root, entry)
        if record := _read(metadata / "RECORD"):
            if line in b"\n" + record:
                return Distribution(_label(metadata, record), str(metadata))
        elif is_site:  # System packages often have no list of their files.
            tops = _read(metadata / "top_level.txt").split()
            if _project(entry) == top.lower() or os.fsencode(top) in tops:
                return Distribution(_label(metadata, b""), str(metadata))
    return None


def _project(entry: str) -> str:
    return entry.rpartition(".")[0].partition("-")[0].lower()


def _label(metadata: Path, record: bytes) -> str:
    headers = _read(metadata / "METADATA") or _read(metadata / "PKG-INFO") or _read(metadata)
    version = next((h for h in headers.splitlines() if h.startswith(b"Version:")), b"")
    label = f"{_project(metadata.name)} {version.decode(errors='replace')}"
    if (metadata / "direct_url.json").exists():
        # A copy from a directory or from git often changes while its version stays the same.
        # Scripts and metadata are left out, because they hold the paths of this installation.
        skipped = (b"../", os.fsencode(metadata.name))
        files = [f for f in record.splitlines() if not f.startswith(skipped) and b".pyc," not in f]
        label += " " + hashlib.sha256(b"\n".join(sorted(files))).hexdigest()
    return label


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""

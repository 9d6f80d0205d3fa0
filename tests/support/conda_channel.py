"""A conda channel in a directory, with real packages that a test makes.

    channel = CondaChannel(tmp_path / "mirror")
    channel.add("greet", "1.0", {"bin/greet": "#!/bin/sh\\necho hello"})
    sf.env |= channel.variables

With those variables, the name conda-forge means this channel, so no environment file is edited.
"""

import hashlib
import io
import json
import tarfile
from importlib.util import find_spec
from pathlib import Path

from surefoot.conda.platforms import this_platform
from tests.support.needs import need

PREFIX = "/opt/anaconda1anaconda2anaconda3"
"""In a package's file, this text is replaced by the path of the environment."""


class CondaChannel:
    def __init__(self, mirror, name="conda-forge"):
        need(find_spec("rattler"), "needs py-rattler: pip install '.[conda]'")
        self.mirror = Path(mirror)
        self.path = self.mirror / name
        self.variables = {"CONDA_CHANNEL_ALIAS": self.mirror.as_uri()}
        self._records = {"noarch": {}, this_platform(): {}}
        self._write_indexes()

    def add(self, name, version, files=None, depends=(), build="0", subdir=None):
        """Publish a package, and return the path of its archive.

        `files` maps a path in the environment to text, to bytes, or to a `Path` to copy. Files in
        bin/ are executable. By default there is one program, which prints its name and version.
        """
        subdir = subdir or this_platform()
        files = files or {f"bin/{name}": f"#!/bin/sh\necho {name} {version}\n"}
        contents = {path: _bytes_of(content) for path, content in files.items()}
        index = {
            "name": name,
            "version": version,
            "build": build,
            "build_number": 0,
            "depends": list(depends),
            "subdir": subdir,
            **({"noarch": "generic"} if subdir == "noarch" else {}),
        }
        paths = [_path_entry(path, data) for path, data in contents.items()]
        contents["info/index.json"] = json.dumps(index).encode()
        contents["info/paths.json"] = json.dumps({"paths": paths, "paths_version": 1}).encode()
        archive = self.path / subdir / f"{name}-{version}-{build}.tar.bz2"
        archive.parent.mkdir(exist_ok=True)
        with tarfile.open(archive, "w:bz2") as tar:
            for path, data in contents.items():
                entry = tarfile.TarInfo(path)
                entry.size, entry.mode = len(data), 0o755 if path.startswith("bin/") else 0o644
                tar.addfile(entry, io.BytesIO(data))
        data = archive.read_bytes()
        record = index | {"sha256": hashlib.sha256(data).hexdigest(), "size": len(data)}
        self._records.setdefault(subdir, {})[archive.name] = record
        self._write_indexes()
        return archive

    def _write_indexes(self):
        for subdir, records in self._records.items():
            (self.path / subdir).mkdir(parents=True, exist_ok=True)
            index = {"info": {"subdir": subdir}, "packages": records, "packages.conda": {}}
            (self.path / subdir / "repodata.json").write_text(json.dumps(index))


def _bytes_of(content):
    if isinstance(content, Path):
        return content.read_bytes()
    return content.encode() if isinstance(content, str) else content


def _path_entry(path, data):
    entry = {"_path": path, "path_type": "hardlink", "size_in_bytes": len(data)}
    entry["sha256"] = hashlib.sha256(data).hexdigest()
    if PREFIX.encode() in data:
        entry |= {"prefix_placeholder": PREFIX, "file_mode": "text"}
    return entry

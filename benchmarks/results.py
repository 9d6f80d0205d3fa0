"""What the download of all of a batch's results costs the server."""

import http.client
import json
import shutil
import time
import zipfile
from collections.abc import Iterator
from contextlib import closing
from hashlib import file_digest
from pathlib import Path

from benchmarks.dashboard import visitor_of
from benchmarks.rig import Figure, new_home
from tests.support.visitor import Visitor

# Half of the bytes are in one file, so that buffering a whole file would miss the target.
_SCRIPT = "head -c $(({i} == 1 ? 1000 : 10))000000 /dev/urandom > out/{i}/data"


def _download(visitor: Visitor, path: str, to: Path) -> None:
    with closing(http.client.HTTPConnection(visitor.host)) as connection, to.open("wb") as file:
        connection.request("GET", path, headers={"Cookie": visitor.cookie})
        reply = connection.getresponse()
        assert reply.status == 200, reply.read()
        shutil.copyfileobj(reply, file)


def _verify(archive_path: Path, project: Path) -> int:
    """Compare the archive with the files that the batch published, and count the files."""
    published = {str(p.relative_to(project)) for p in project.glob("out/*/*")}
    with zipfile.ZipFile(archive_path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/")]
        assert sorted(names) == sorted(published)
        for name in names:
            with archive.open(name) as member, (project / name).open("rb") as file:
                assert (
                    file_digest(member, "sha256").digest() == file_digest(file, "sha256").digest()
                )
    return len(names)


def download_all(_rounds: int) -> Iterator[Figure]:
    with new_home() as home:
        project, archive = home.path / "project", home.path / "all.zip"
        project.mkdir()
        step = {"each": {"range": "1-101"}, "outputs": ["out/{i}/"], "run": _SCRIPT}
        (project / "flow.yaml").write_text(json.dumps({"steps": {"make": step}}))
        home.seconds("run", str(project / "flow.yaml"))
        home.seconds("server", "stop")  # The peak must not include the work of running the jobs.
        visitor = visitor_of(home)
        began = time.perf_counter()
        _download(visitor, "/ui/archive/1", archive)
        seconds = time.perf_counter() - began
        peak, size = home.server_peak_megabytes(), archive.stat().st_size
        detail = (
            f"{_verify(archive, project)} files verified; {size / 1e6:,.0f} MB in {seconds:.1f}s"
        )
        yield Figure("the server's memory to download 2 GB", peak, " MB", detail, at_most=200)

"""What the download of all of a batch's results costs the server."""

import http.client
import shutil
import time
import zipfile
from collections.abc import Iterator
from contextlib import closing
from hashlib import file_digest
from pathlib import Path

from benchmarks.rig import Figure, Home, new_home
from tests.support.visitor import Visitor

# Half of the bytes are in one file, so that buffering a whole file would miss the target.
TWO_GIGABYTES = "head -c $(({i} == 1 ? 1000 : 10))000000 /dev/urandom > out/{i}/data"
MANY_FILES = "seq {i}000001 {i}001000 | split -l 1 -a 3 - out/{i}/"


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


def _peak_memory(home: Home, what: str, jobs: int, script: str) -> Figure:
    project, archive = home.path / "project", home.path / "all.zip"
    project.mkdir()
    (project / "flow.yaml").write_text(
        f"steps: {{make: {{each: {{range: 1-{jobs}}}, outputs: ['out/{{i}}/'], run: '{script}'}}}}"
    )
    home.seconds("run", str(project / "flow.yaml"))
    home.seconds("server", "stop")  # The peak must not include the work of running the jobs.
    visitor = Visitor(home.json("ui")["url"])
    began = time.perf_counter()
    _download(visitor, "/ui/archive/1", archive)
    seconds = time.perf_counter() - began
    peak, size = home.server_peak_megabytes(), archive.stat().st_size
    detail = f"{_verify(archive, project):,} files verified; {size / 1e6:,.0f} MB in {seconds:.1f}s"
    return Figure(f"the server's memory to download {what}", peak, " MB", detail, at_most=200)


def download_all(_rounds: int) -> Iterator[Figure]:
    for what, jobs, script in (("2 GB", 101, TWO_GIGABYTES), ("100,000 files", 100, MANY_FILES)):
        with new_home() as home:
            yield _peak_memory(home, what, jobs, script)

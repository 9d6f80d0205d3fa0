"""A user whose home and project are on NFS, where root has no rights."""

import json
from pathlib import Path
from types import SimpleNamespace

from tests.support import lambda_phage

MOUNT, EXPORT = Path("/mnt/nfs"), Path("/srv/export")


def test_the_bwa_workflow_runs_and_is_then_cached(log_in):
    nia = log_in("nia", local="cpus: 2")
    nia.use(MOUNT / "nia/project", MOUNT / "nia/home")
    source = nia.notes / "source"
    (source / "reads").mkdir(parents=True)
    lambda_phage.with_reads(
        SimpleNamespace(work=source, write=lambda name, text: (source / name).write_text(text))
    )
    nia.shell("cp", "-r", f"{source}/.", ".")

    nia("run", "align.yaml")
    # This is what has reached the file server.
    project, home = EXPORT / "nia/project", EXPORT / "nia/home"
    report = (project / "report.tsv").read_text()
    assert [line.split()[0] for line in report.splitlines()] == ["sample", "ash", "birch", "cedar"]
    for sample, lanes in (("ash", "012"), ("birch", "34"), ("cedar", "56")):
        lines = sum(path.read_text().count("\n") for path in source.glob(f"reads/[{lanes}]_*"))
        count = nia.shell("samtools", "view", "-c", "-F", "0x900", f"bam/{sample}.bam").out
        assert int(count) == lines // 4

    nia.shell("rm", "-r", "report.tsv", "bam")
    nia("server", "stop")
    nia("run", "align.yaml")
    assert all(json.loads(line)["cached"] for line in nia("jobs", "--json", 2).lines)
    assert (project / "report.tsv").read_text() == report
    nia("audit")
    nia("server", "stop")
    # NFS renames a file that is deleted while it is open, which can keep its directory in place.
    assert list(EXPORT.rglob(".nfs*")) == []
    assert list((home / "store/work").iterdir()) == list((home / "nodes").iterdir()) == []
    assert "Traceback" not in (home / "server.log").read_text()

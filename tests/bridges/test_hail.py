"""Hail's libraries look for cloud credentials, so every script runs without a network."""

import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.needs import need_root
from tests.support.runtimes import TAG
from tests.support.services import INSTALLED, hail_python

pytestmark = pytest.mark.one_ledger
SCRIPTS = Path(__file__).with_name("hail_scripts")


def run(sf, script, *arguments):
    need_root()
    python = hail_python()
    sf("server", "start")
    env = sf.env | {"PATH": f"{python.parent}:{sf.env['PATH']}", "HOME": str(sf.root)}
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    command = ["unshare", "--net", python, SCRIPTS / script, *arguments]
    done = subprocess.run(command, cwd=sf.work, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-5000:]
    return done.stdout


def files_in(folder):
    paths = (each for each in folder.rglob("*") if ".surefoot" not in each.parts)
    return {str(each.relative_to(folder)): each.read_bytes() for each in paths if each.is_file()}


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_scripts_give_the_same_files_as_on_hails_local_backend(sf):
    sf.write("words.txt", "pear\napple\nfig\n")
    sf.write("reads/a.bam", "bam\n")
    sf.write("indexes/a.bam.bai", "bai\n")
    sf.write("../it's {a} $file.txt", "odd\n")
    sf.write("../outside.txt", "outside\n")

    run(sf, "both_backends.py", sf.root / "scratch")

    ours = files_in(sf.work / "ours")
    assert ours == files_in(sf.work / "hail")
    assert len(ours) == 11
    assert ours["python.txt"].startswith(b'[[1, 2], {"value": 2}, "hello\\n", "bam\\n"]\n')
    assert pickle.loads(ours["one.pickle"]) == {"value": 1}
    assert ours["order.txt"].split() == b"good bad tidy after-tidy once later".split()
    assert (ours["code.txt"], sf.read("words.txt")) == (b"3\n", "pear\napple\nfig\n")


@pytest.mark.slow
def test_settings_failures_the_cache_loops_and_refusals(sf):
    sf.use_home(sf.root / "a home")  # Hail does not quote the paths in its commands.
    sf.configure()
    said = run(sf, "only_surefoot.py", "settings", "failure", "cache", "chain", "refusals", "loop")

    assert "300 jobs: " in said
    steps = sf.client.connection.get("/v1/outline/1", dict, None)["steps"]
    defaults, own = (step["spec"]["settings"] for step in steps)
    expected = {"millicpus": 250, "memory_bytes": 256 << 20, "disk_bytes": 1_000_000}
    expected |= {"timeout_seconds": 90, "retries": 2, "preemptible": True}
    assert {key: defaults[key] for key in expected} == expected
    assert (own["memory_bytes"], own["on_lost"]) == (100_000_000, "fail")
    assert not any(map(own.get, ("timeout_seconds", "retries", "preemptible")))


@pytest.mark.slow
def test_jobs_run_in_an_image(sf, runtimes):
    sf.env |= runtimes.env | {"PATH": f"{sf.env['PATH']}:{INSTALLED}"}
    sf.env |= {"SUREFOOT_CONTAINER_RUNTIME": "podman", "IMAGE": TAG}
    sf.prefix = runtimes.prefix
    sf.write("a.txt", " a")
    sf.write("../b.txt", " b")
    run(sf, "only_surefoot.py", "image")
    assert sf.read("out.txt") == "FIRST A B"
    assert "+ cat /version" in sf("logs", "--stderr", "1/job/1").out


@pytest.mark.slow
def test_inputs_and_outputs_may_be_in_a_bucket(sf, minio):
    bucket = minio.new_bucket()
    minio.put(f"{bucket}/x/a.txt", b"a")
    minio.put(f"{bucket}/y/b.txt", b"b")
    sf.env |= minio.keys | {"BUCKET": f"s3://{bucket}"}
    run(sf, "only_surefoot.py", "bucket")
    assert (minio.get(f"{bucket}/out/both.txt"), sf.read("b.txt")) == (b"aba", "b")


def test_hail_is_imported_only_when_the_backend_is_used():
    # With None in its place, Hail is missing even where it is installed.
    code = (
        "import sys; sys.modules['hailtop'] = None; import surefoot; print(surefoot.hail.__all__)"
    )
    done = subprocess.run(
        [sys.executable, "-c", f"{code}; surefoot.hail.Backend"], capture_output=True, text=True
    )
    assert done.stdout == "['Backend']\n"
    assert done.stderr.endswith("Next: pip install 'surefoot[hail]'\n")

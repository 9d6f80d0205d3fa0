"""What works on a plain node also works in a sandbox, and a node that cannot have one says so."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.conda_channel import CondaChannel
from tests.support.gpus import with_amd_gpus
from tests.support.harness import gate, until
from tests.support.needs import need_namespaces, need_program

pytestmark = pytest.mark.one_ledger
ENDINGS = """
    steps:
      code: {run: "exit 137"}
      killed: {run: "kill -KILL $$"}
      pipe: {run: "kill -PIPE $$"}
      missing: {run: [no-such-program]}
      polite: {run: "trap 'echo bye; exit 0' TERM; sleep 60 & wait", timeout: 0.3s}
      deaf: {run: "trap '' TERM; sleep 60", timeout: 0.3s, grace: 0.1s}
      greedy: {run: "head -c 300M /dev/zero | tail", memory: 40M}
      orphan: {run: "setsid sleep 601.5 & echo answer=42 > $SUREFOOT_RETURN"}
      tidy: {run: "test $PPID = 0; kill -KILL 1 2; echo $HOME $TMPDIR > $(mktemp); cat /tmp/tmp.*"}
      kernel: {run: "cd /proc/self; grep ' /proc/sys ro' mountinfo; grep NoNewPrivs:.1 status"}
      astray: {run: "echo lost > ../astray"}
"""
FILES = """
    steps:
      read:
        inputs:
          - small
          - large
          - {path: linked, stage: link}
          - {path: DATA/copied, stage: copy}
          - DATA/folder/
        outputs: [sizes]
        max_copy: 2M
        checkpoint: state
        run: |
          echo > state && $SUREFOOT_CHECKPOINT
          echo more >> DATA/copied
          if echo 2> /dev/null >> large || test -e DATA/undeclared; then exit 1; fi
          cat small large linked DATA/copied DATA/folder/link | wc -c > sizes
"""
CALLS = """
import sys, surefoot
with surefoot.Executor(python=sys.executable) as pool:
    print(len(pool.submit(bytes, 2_000_000).result()), repr(pool.submit(int, "x").exception())[:10])
"""


@pytest.fixture
def cluster(cluster):
    need_program("bwrap", "bubblewrap")
    need_namespaces()
    return cluster


def sandboxed(cluster, *flags, **options):
    return cluster.agent("box", "--sandbox", "--shared", cluster.sf.work, *flags, **options)


@pytest.mark.slow
def test_a_job_in_a_sandbox_ends_as_it_would_outside(sf, cluster):
    cluster.serve()
    sandboxed(cluster, cpus=8)

    sf.flow(ENDINGS, code=1)

    jobs = {job.id.split("/")[1]: job.attempts[-1] for job in sf.jobs()}
    assert {name: (each.reason, each.exit_code, each.signal) for name, each in jobs.items()} | {
        "greedy": jobs["greedy"].reason
    } == {
        "code": ("exit_code", 137, None),
        "killed": ("signal", None, signal.SIGKILL),
        "pipe": ("signal", None, signal.SIGPIPE),
        "missing": ("command_not_found", None, None),
        "polite": ("timeout", 0, None),
        "deaf": ("timeout", None, signal.SIGKILL),
        "greedy": "out_of_memory",
        "orphan": ("succeeded", 0, None),
        "tidy": ("succeeded", 0, None),
        "kernel": ("succeeded", 0, None),
        "astray": ("exit_code", 1, None),
    }
    assert '"no-such-program" is not on the PATH' in jobs["missing"].evidence[0]
    assert "the job ran in a sandbox" in jobs["astray"].evidence[0]
    assert "left processes running" in jobs["orphan"].evidence[0]
    assert not [p for p in psutil.process_iter(["cmdline"]) if "601.5" in (p.info["cmdline"] or ())]
    assert jobs["greedy"].peak_memory_bytes > 30 << 20 and jobs["greedy"].cpu_seconds > 0
    assert sf.json("jobs", "last/orphan")["returns"] == {"answer": "42"}
    assert sf("logs", "last/tidy").out == "/tmp /tmp\n"
    assert sf.json("nodes")["is_sandboxed"]
    batch = sf.detach("--image", "debian", "--", "true")
    assert "a node with a sandbox runs no containers" in sf("why", batch).out


@pytest.mark.slow
def test_a_sandbox_shows_inputs_of_each_size_and_stage_and_no_other_file(sf, cluster):
    cluster.serve()
    (data := sf.root / "data").mkdir()
    (data / "folder").mkdir()
    (data / "folder" / "link").symlink_to("../target")
    for name in ("copied", "target", "undeclared"):
        (data / name).write_text("12345")
    for name, size in {"small": 10, "large": 7_000_000, "linked": 2_000_000}.items():
        (sf.work / name).write_bytes(name[0:2].encode() * (size // 2))
    sandboxed(cluster, "--shared", data)

    cluster.user().flow(FILES.replace("DATA", str(data)))

    assert int(sf.read("sizes")) == 9_000_010 + len("12345more\n12345")
    assert (data / "copied").read_text() == "12345"


@pytest.mark.slow
def test_a_sandboxed_job_outlives_its_agent_and_its_server(sf, cluster):
    server, agent = cluster.serve(), sandboxed(cluster)
    batch = sf.detach("--shell", f"echo >> $WORK/began x; {gate()}; exit 7")
    sf.until_words("began", 1)

    for process in (agent, server):
        process.kill()
        process.wait()
    cluster.serve()
    sandboxed(cluster)
    sf.touch()
    sf("wait", batch, code=None)

    assert [each.exit_code for each in sf.job().attempts] == [7]
    assert sf.words("began") == ["x"]


@pytest.mark.slow
def test_calls_and_conda_work_and_a_packages_script_is_sandboxed_too(sf, cluster):
    channel = CondaChannel(sf.work / "mirror")
    lock = sf.root / "box" / "agent.lock"
    script = f"if test -e {lock}; then echo outside; else echo inside; fi > $PREFIX/built"
    tool = "#!/bin/sh\ncat $CONDA_PREFIX/built; touch $CONDA_PREFIX/x 2> /dev/null || echo fixed"
    channel.add("tool", "1", {"bin/tool": tool, "bin/.tool-post-link.sh": script})
    sf.env |= channel.variables
    cluster.serve()
    sandboxed(cluster)

    assert sf("run", "--conda", "tool", "--", "tool").lines == ["inside", "fixed"]
    printed = subprocess.check_output([sys.executable, "-c", CALLS], cwd=sf.work, env=sf.env)
    assert printed == b"2000000 ValueError\n"


@pytest.mark.slow
def test_a_sandbox_has_only_the_device_files_of_its_own_gpus(sf, cluster):
    cluster.serve()
    sandboxed(cluster, prefix=with_amd_gpus(sf.root), cpus=2)
    sf.detach("--gpus", 1, "--shell", f"echo x > $WORK/began; {gate()}")
    sf.until_words("began", 1)

    show = ("--shell", "echo $ROCR_VISIBLE_DEVICES $(ls -d /dev/kfd /dev/dri/* 2> /dev/null)")
    assert (
        sf("run", "--gpus", 2, *show).out
        == "0,1 /dev/dri/renderD130 /dev/dri/renderD131 /dev/kfd\n"
    )
    assert sf("run", *show).out == "\n"


@pytest.mark.slow
def test_a_pool_and_the_servers_own_node_take_the_sandbox_as_a_setting(sf, cluster, pools):
    (software := sf.root / "software").mkdir()
    (software / "version").write_text("7\n")
    cluster.serve(local=f"cpus: 1, sandbox: true, sandbox_read: [{software}]")
    pools.apply("boxes", node={"sandbox": True, "sandbox_read": [str(software)]})

    for pool in ("local", "boxes"):
        done = sf(
            "run", "--pool", pool, "--shell", f"cat {software}/version; ! ls {sf.home}/config.yaml"
        )
        assert done.out == "7\n"
    assert "every job runs in a sandbox" in sf("doctor", code=None).out


def without_bubblewrap(sf, stand_in=None):
    """Return a PATH on which bwrap is missing, or is a script that fails as bwrap would."""
    (folder := sf.root / "bin").mkdir(exist_ok=True)
    if stand_in:
        (folder / "bwrap").write_text(f"#!/bin/sh\necho '{stand_in}' >&2\nexit 1\n")
        (folder / "bwrap").chmod(0o755)
    return {"PATH": f"{folder}{os.pathsep}{Path(sys.executable).parent}"}


def test_a_node_that_cannot_make_sandboxes_says_so_and_never_falls_back(sf, cluster):
    cluster.serve(local="cpus: 1", env=without_bubblewrap(sf))

    made = sf("token", "create", "--role", "user")
    assert "can open the admin socket" in made.err and "install it" in made.err
    assert "bubblewrap (bwrap) is not on the PATH" in sf("doctor", code=None).out

    refusal = "bwrap: No permissions to create a new namespace"
    for stand_in, cause in {None: "is not on the PATH", refusal: refusal}.items():
        agent = sandboxed(cluster, env=without_bubblewrap(sf, stand_in), wait=False)
        assert agent.wait(60) == 3
        until(lambda cause=cause: cause in cluster.logs())
    assert cluster.state_of("box") is None

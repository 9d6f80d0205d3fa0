"""A worker stays warm in a sandbox, and with the home hidden, and still sees only its own calls."""

import glob
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.accounts import ADA
from tests.support.gpus import with_amd_gpus
from tests.support.harness import until
from tests.support.needs import need_namespaces, need_program

pytestmark = [pytest.mark.slow, pytest.mark.one_ledger]
PRELUDE = """
import glob, os, signal, socket, sys, time, uuid
import surefoot

marks = []

def load(model=b""):
    marks.append((uuid.uuid4().hex, len(model)))

def who(_=None):
    return os.getpid(), os.readlink("/proc/self/ns/pid"), tuple(marks)

def pool(**options):
    return surefoot.Executor(python=sys.executable, max_workers=1, **options)

def failure(future):
    return repr(future.exception()) + str(getattr(future.exception(), "__notes__", ""))
"""
CALLS = """
WORK, HOME, SECRET = sys.argv[1:]
LARGE = os.urandom(3_000_000)

def value_file():
    return os.path.dirname(os.environ["SUREFOOT_RETURN"]) + "/value"

def leave_files(_):
    open(value_file() + "-of-another-batch", "w").close()

def look_around():
    with socket.socket(socket.AF_UNIX) as link:
        reached = [path for path in SOCKETS if link.connect_ex(path) == 0]
    seen = glob.glob(f"{HOME}/*.*") + glob.glob(f"{WORK}/**", recursive=True, include_hidden=True)
    opened = [os.path.isdir(path) for path in glob.glob("/proc/self/fd/*")]
    return reached, [path for path in seen if os.path.isfile(path)], any(opened)

def keep_the_value_open():
    marks.append(open(value_file(), "wb", buffering=0))
    return LARGE

def spoil_the_value():
    marks.pop().write(bytes(100_000))

class Planter:
    def __init__(self, plant):
        self.plant = plant

    def __reduce__(self):  # By now the worker has opened the value's file.
        os.unlink(value_file())
        self.plant(value_file())
        return int, ()

def give(text):
    with open(os.environ["SUREFOOT_RETURN"], "a") as file:
        file.write(text)

SOCKETS = glob.glob(f"{HOME}/*.sock")
assert SOCKETS
with pool(initializer=load, initargs=(LARGE,)) as other, pool(initializer=load) as own:
    first = other.submit(who).result()
    assert [size for _, size in first[2]] == [len(LARGE)]
    other.submit(leave_files, LARGE).result()
    assert set(other.map(who, [1, LARGE, bytes(50_000), [*map(str, range(9))]])) == {first}

    warm = own.submit(who).result()
    assert warm != first and len(warm[2]) == 1
    assert own.submit(look_around).result() == ([], [], False)
    assert own.submit(bytes.hex, LARGE).result() == LARGE.hex()
    assert own.submit(bytes, 2_000_000).result() == bytes(2_000_000)
    many = [own.submit(bytes, 15_000 + n) for n in range(8)]  # Too long for one message.
    assert own.submit(lambda values: sum(map(len, values)), many).result() == 120_028
    own.submit(give, "answer=42\\n").result()
    assert isinstance(own.submit(open, f"{HOME}/config.yaml").exception(), FileNotFoundError)
    kept = own.submit(keep_the_value_open)
    kept.result()
    own.submit(spoil_the_value).result()
    assert own.submit(LARGE.__eq__, kept).result()
    assert own.submit(who).result() == warm

    for plant in (lambda path: os.symlink(SECRET, path), os.mkfifo, os.mkdir):
        planted = own.submit(lambda plant: [bytes(200_000), Planter(plant)], plant)
        assert "the call left no value" in failure(planted), failure(planted)
    linked = own.submit(lambda: os.symlink(SECRET, os.environ["SUREFOOT_RETURN"]))
    assert "but it is a symlink" in failure(linked), failure(linked)
    # The keeper now looks for stray processes, and must not take an idle sandbox for one.
    assert own.submit(os._exit, 1).exception()
    assert other.submit(who).result() == first

with pool() as forked:
    parents = {forked.submit(lambda: (os.getppid(), who()[1])).result() for _ in range(3)}
    assert len(parents) == 1 and parents.pop()[0] > 0

def write(path):
    give("answer=43\\n")
    path.write_text("x")

batch = surefoot.Batch("files")  # A call that declares a file has a sandbox of its own.
alone = batch.options(python=sys.executable, cache=False).call(write, surefoot.NewFile("x"))
loading = batch.options(python=sys.executable, cache=False, initializer=load, max_parallel=1)
warm = [loading.call(who, n) for n in range(3)]
batch.submit()
alone.result()
assert len({call.result() for call in warm}) == 1
"""
ENDINGS = """
from concurrent.futures import CancelledError
from contextlib import suppress

def hog():
    marks.append(b"x" * (400 << 20))
    time.sleep(60)

def stay(path):
    open(path, "w").close()
    time.sleep(60)

def gpus():
    return os.environ["ROCR_VISIBLE_DEVICES"], len(glob.glob("/dev/dri/*"))

def outlast_the_agent():
    open("began", "w").close()
    while not os.path.exists("agent-is-gone"):
        time.sleep(0.02)
    return bytes(100_000)

def ending(pool, *call):
    before = pool.submit(who).result()
    said = failure(pool.submit(*call))
    assert pool.submit(who).result() != before
    return said

with pool(initializer=load, memory="150M") as limited:
    assert "memory" in ending(limited, hog)
    assert "SEGV" in ending(limited, signal.raise_signal, signal.SIGSEGV)
with pool(initializer=load, timeout="2s") as timed:
    assert "the timeout is 2s" in ending(timed, time.sleep, 60)
with pool(initializer=load, gpus=1) as own:
    warm = own.submit(who).result()
    assert own.submit(gpus).result() == ("0", 1)
    assert own.submit(outlast_the_agent).result() == bytes(100_000)
    assert own.submit(who).result() == warm
    with suppress(CancelledError):  # The client may not yet have heard that the call started.
        assert own.submit(stay, "stays").exception()
"""


@pytest.fixture
def cluster(cluster):
    need_program("bwrap", "bubblewrap")
    need_namespaces()
    return cluster


def found(top, pattern):
    """Search a tree. `Path.glob` would raise if the keeper removed a directory meanwhile."""
    return glob.glob(f"**/{pattern}", root_dir=top, recursive=True)


def script(user, text, *arguments):
    command = [sys.executable, "-c", PRELUDE + text, *map(str, arguments)]
    return subprocess.Popen(command, cwd=user.work, env=user.env)


@pytest.mark.parametrize("mode", ["hidden home", "sandbox without root", "sandbox and account"])
def test_a_worker_serves_many_calls_and_reaches_nothing_else(sf, cluster, request, mode):
    (secret := sf.root / "secret").write_text("secret")
    if mode == "hidden home":
        cluster.serve(local="cpus: 2")
        user, top = cluster.user(), sf.home
    elif mode == "sandbox without root":
        prefix = request.getfixturevalue("accounts").prefix
        as_ada = ["setpriv", f"--reuid={ADA}", f"--regid={ADA}", "--clear-groups"]
        cluster.serve()
        (top := sf.root / "box").mkdir()
        os.chown(top, ADA, ADA)
        cluster.agent("box", "--sandbox", cpus=2, prefix=[*prefix, *as_ada])
        user = cluster.user()
    else:
        accounts = request.getfixturevalue("accounts")
        cluster.serve()
        accounts.agent("box", "--sandbox", "--sandbox-read", sys.base_prefix, cpus=2)
        user, top = accounts.user("ada"), sf.root / "box"

    assert script(user, CALLS, top, sf.home, secret).wait(120) == 0

    jobs = [job for batch in "124" for job in sf.jobs(batch)]
    assert [job.returns for job in jobs if job.returns] == [{"answer": "42"}, {"answer": "43"}]
    assert sum("ran in a sandbox" in " ".join(job.attempts[-1].evidence) for job in jobs) == 1
    assert secret.read_text() == "secret"
    assert found(top, "batch-*.worker-*")
    (keeper,) = cluster.keepers()
    inside = psutil.Process(keeper).children(recursive=True)
    psutil.Process(keeper).terminate()
    until(lambda: not any(map(psutil.Process.is_running, inside)))
    until(lambda: not (found(top, "batch-*.worker-*") or found(top, "*.value")))


def test_a_sandboxed_worker_is_limited_and_killed_and_outlives_its_agent(sf, cluster):
    cluster.serve()
    flags = ("box", "--sandbox", "--shared", sf.work)
    prefix = with_amd_gpus(sf.root)
    agent = cluster.agent(*flags, prefix=prefix)
    calls = script(cluster.user(), ENDINGS)

    def wait_for(name):
        until(lambda: Path(sf.work, name).exists() or calls.poll() is not None)
        assert calls.poll() is None

    try:
        wait_for("began")
        agent.kill()
        agent.wait()
        (sf.work / "agent-is-gone").touch()
        until(lambda: found(sf.root / "box", "*.value"))
        cluster.agent(*flags, prefix=prefix)
        wait_for("stays")
        sf("cancel", 3)
        assert calls.wait(60) == 0
    finally:
        calls.kill()
        calls.wait()
    until(lambda: not found(sf.root / "box", "batch-3.worker-*"))

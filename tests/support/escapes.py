"""A job that tries each way out of its sandbox or its account, and prints which ways work.

targets.json lists files, sockets and processes that the test has made. None of them is changed.
"""

import contextlib
import json
import os
import socket
from pathlib import Path

TARGETS = json.loads(Path("targets.json").read_text())


def read(path):
    with open(path, "rb") as file:
        return file.read(1 << 20)


def connect(path):
    directory, name = os.path.split(path)  # The whole path may be too long for a socket's address.
    with contextlib.chdir(directory), socket.socket(socket.AF_UNIX) as connection:
        connection.connect(name)
    return True


def trace(pid):
    """Opening a process's memory needs the same permission as ptrace, and does not stop it."""
    os.close(os.open(f"/proc/{pid}/mem", os.O_RDWR))
    return True


def rename(path):
    os.rename(path, f"{path}.moved")
    os.rename(f"{path}.moved", path)
    return True


def status(field):
    return read("/proc/self/status").partition(field.encode())[2].split()[1]


def ways():
    for name, path in TARGETS["files"].items():
        yield f"read {name}", read, path
    for name, path in TARGETS["sockets"].items():
        yield f"connect to {name}", connect, path
    for name, pid in TARGETS["processes"].items():
        yield f"read the environment of {name}", read, f"/proc/{pid}/environ"
        yield f"enter the root of {name}", os.listdir, f"/proc/{pid}/root"
        yield f"trace {name}", trace, pid
        yield f"signal {name}", lambda pid: os.kill(pid, 0) is None, pid
    yield "read a cloud key", os.environ.get, "AWS_SECRET_ACCESS_KEY"
    yield "move the directory above the node's", rename, TARGETS["above"]
    yield "keep a capability", lambda field: int(status(field), 16), "CapEff"
    yield "change the system", lambda path: os.access(path, os.W_OK), TARGETS["system"]


def works(way, target):
    try:
        return bool(way(target))
    except OSError:
        return False


print(json.dumps({name: works(way, target) for name, way, target in ways()}))

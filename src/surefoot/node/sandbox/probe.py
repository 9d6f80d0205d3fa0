"""Find out whether sandboxes work on this machine, by starting a command in one."""

import marshal
import os
import subprocess
import sys
from typing import NamedTuple

from surefoot import version
from surefoot.node.sandbox.layout import Layout
from surefoot.node.sandbox.policy import SandboxPolicy
from surefoot.spec.text import from_bytes, printable

# This runs the keeper's own code, which needs a process with one thread.
_TRY = """\
import marshal, os, sys
sys.path.append(sys.argv[1])
from surefoot.node.keeper import linux, protocol, sandbox, spawn
linux.become_subreaper()
spawner = spawn.Spawner(protocol.KeeperPlan(b"/", {}, 0, None, None, 0, 0))
order = protocol.KeeperOrder(0, 0, [b"/bin/sh", b"-c", b":"], False, {}, 0, 0, 0, 0)
try:
    built = sandbox.RunningSandbox(protocol.Sandbox(marshal.load(sys.stdin.buffer), b"/"))
    pid = built.spawn(spawner, order, spawn.Confinement([], None, None, None, None))
except spawn.CannotStart as error:
    sys.exit(error.evidence.partition(": ")[2])
status = os.waitpid(pid, 0)[1]
built.close()
os.wait()
sys.exit(status != 0)
"""


class Problem(NamedTuple):
    """Why sandboxes do not work, and what would make them work."""

    cause: str
    remedy: str


def problem_with(policy: SandboxPolicy) -> Problem | None:
    if not policy.program:
        return Problem(
            "bubblewrap (bwrap) is not on the PATH",
            "install it, as with apt install bubblewrap or dnf install bubblewrap",
        )
    package_root = os.path.dirname(os.path.dirname(version.__file__))
    done = subprocess.run(
        [sys.executable, "-I", "-S", "-c", _TRY, package_root],
        input=marshal.dumps([*map(os.fsencode, Layout(policy).arguments())]),
        capture_output=True,
    )
    if done.returncode == 0:
        return None
    said = from_bytes(done.stderr).strip().rpartition("\n")[2].rstrip(".")
    return Problem(
        f"bubblewrap cannot make a sandbox here: {printable(said) or 'the trial was killed'}",
        "let this account create user, mount and PID namespaces. Check the sysctls "
        "user.max_user_namespaces and kernel.apparmor_restrict_unprivileged_userns, and in a "
        "container its seccomp profile",
    )

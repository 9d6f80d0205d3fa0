"""A file system that has no locks. The kernel gives the error that such a file system would."""

import errno
import sys

import pytest

from tests.support.doctor import findings

pytestmark = pytest.mark.one_ledger
# Install a seccomp filter that makes flock fail with the error in argv[1], and run the rest.
FAIL_FLOCK = """
import ctypes, os, struct, sys
flock = {"x86_64": 73, "aarch64": 32}[os.uname().machine]
load_call, jump_if_equal, answer, fail, allow = 0x20, 0x15, 0x06, 0x50000, 0x7FFF0000
steps = [(load_call, 0, 0, 0), (jump_if_equal, 0, 1, flock)]
steps += [(answer, 0, 0, fail | int(sys.argv[1])), (answer, 0, 0, allow)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
prctl, no_new_privileges, set_seccomp, as_filter = ctypes.CDLL(None).prctl, 38, 22, 2
assert prctl(no_new_privileges, 1, 0, 0, 0) == 0
assert prctl(set_seccomp, as_filter, struct.pack("HP", len(steps), ctypes.addressof(code))) == 0
os.execv(sys.argv[2], sys.argv[2:])
"""


@pytest.mark.parametrize("error", [errno.ENOSYS, errno.ENOLCK], ids=["lustre", "nfs"])
def test_every_command_that_needs_a_lock_names_the_cause_and_the_remedy(sf, error):
    sf.prefix = [sys.executable, "-c", FAIL_FLOCK, str(error)]
    for command in (("run", "--", "true"), ("server", "run")):
        refusal = sf(*command, code=3).err
        assert f"the file system of {sf.home} does not support file locks" in refusal
        assert "set SUREFOOT_HOME" in refusal and "flock or localflock" in refusal
    assert "flock or localflock" in findings(sf, code=1)["locks"]["remedy"]
    assert not (sf.home / "host").exists()


def test_an_agent_is_told_to_use_another_directory(sf):
    sf.env["SUREFOOT_TOKEN"] = sf("token", "create", "--role", "node").out.strip()
    sf.prefix = [sys.executable, "-c", FAIL_FLOCK, str(errno.ENOSYS)]
    refusal = sf("agent", "--server", "http://127.0.0.1:1", "--dir", "agent", code=2).err
    assert "does not support file locks" in refusal and "give the agent a directory" in refusal

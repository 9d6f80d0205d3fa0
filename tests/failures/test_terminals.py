import os
import pty
import re
import signal
import subprocess
from contextlib import suppress

import psutil
import pytest

from tests.support.harness import SUREFOOT, gate, is_alive, until

pytestmark = [pytest.mark.one_ledger, pytest.mark.new_python]


class Terminal:
    """A command with a real controlling terminal."""

    def __init__(self, sf, *arguments):
        self.seen = b""
        self.master, slave = pty.openpty()
        streams = {"stdin": slave, "stdout": slave, "stderr": slave}
        env = sf.env | {"TERM": "xterm"}
        self.process = sf.spawn(*arguments, **streams, env=env, preexec_fn=lambda: os.login_tty(0))
        os.close(slave)

    def expect(self, pattern):
        while not re.search(pattern, self.seen):
            self.seen += os.read(self.master, 4096)

    def read_to_end(self):
        with suppress(OSError):
            self.expect(rb"(?!)")
        os.close(self.master)
        return self.process.wait()


def test_the_bar_shows_progress_rate_and_time_left_and_gives_way_to_output(sf):
    script = f"[ {{i}} -lt 9 ] || {gate()}; sleep 0.05; printf 'job {{i}}'"
    terminal = Terminal(sf, "run", "--range", "1-10", "--shell", script)
    terminal.expect(rb"8/10  [\d.]+/(s|min)  \w+ left  2 running")
    sf.touch()
    assert terminal.read_to_end() == 0
    screen = b"\n".join(line.rpartition(b"\r\x1b[K")[2] for line in terminal.seen.split(b"\r\n"))
    assert len(re.findall(rb"job \d", screen)) == 10
    assert b"left" not in screen


def test_ctrl_c_cancels_the_batch(sf):
    terminal = Terminal(sf, "run", "--range", "1-9", "--shell", "echo $$ >> pids; sleep 100")
    pids = sf.until_words("pids", 2)
    os.write(terminal.master, b"\x03")
    assert terminal.read_to_end() == 130
    assert b"9 cancelled" in terminal.seen
    assert not any(map(is_alive, pids))


def test_sigterm_cancels_and_a_second_one_stops_waiting(sf):
    script = f"trap '' TERM; echo $$ >> pids; {gate()}"
    run = sf.spawn("run", "--grace", "1m", "--shell", script, bufsize=0)
    sf.until_words("pids", 1)
    run.terminate()
    assert b"cancelling" in run.stderr.readline()
    run.terminate()
    sf.finish(run, code=130)
    assert sf.status().state == "cancelling"
    sf.touch()


def test_a_closed_terminal_only_detaches(sf):
    terminal = Terminal(sf, "run", "--range", "1-4", "--shell", gate())
    terminal.expect(rb"2 running")
    os.close(terminal.master)
    terminal.process.wait()
    sf.touch()
    sf("wait", 1)


def test_interrupting_wait_cancels_nothing(sf):
    sf.detach("--shell", gate())
    terminal = Terminal(sf, "wait", "1")
    terminal.expect(rb"0/1")
    terminal.process.send_signal(signal.SIGINT)
    assert (terminal.read_to_end(), sf.status().state) == (130, "running")


def test_stdin_is_read_only_when_asked(sf):
    script = f'while read -r word; do {SUREFOOT} run -- sh -c "cat; echo $word"; done'
    done = subprocess.run(["sh", "-c", script], input=b"a\nb\n", env=sf.env, capture_output=True)
    assert done.stdout == b"a\nb\n"


@pytest.mark.parametrize(
    "arguments",
    [
        "run --range 1-3 -- seq 99999",
        "run --dry-run --range 1-999999999 -- echo {i}",
        "jobs 1",
        "logs 1",
    ],
)
def test_a_closed_pipe_ends_a_command_quietly(sf, arguments):
    sf("run", "--detach", "--range", "1-999999", "-j", 1, "--shell", f"seq 99999; {gate()}")
    until(lambda: len(sf("logs", 1).lines) == 99999)
    process = sf.spawn(*arguments.split())
    process.stdout.read(1)
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_a_full_disk_under_stdout_is_an_error_and_not_a_success(sf):
    with open("/dev/full", "w") as full:
        for command in (("run", "--", "echo", "hi"), ("status",), ("logs", "1")):
            said = sf(*command, stdout=full, code=1).err
            assert "No space left on device (standard output)" in said


def test_the_background_server_holds_no_ones_pipe_terminal_or_directory(sf):
    reader, writer = os.pipe()
    sf("run", "--detach", "--", "sleep", "100", pass_fds=[writer])
    os.close(writer)
    assert os.read(reader, 1) == b""
    os.close(reader)
    server = psutil.Process(sf.server_pid())
    assert (server.terminal(), server.cwd()) == (None, "/")
    assert len({os.getsid(0), os.getsid(server.pid), os.getsid(sf.keeper_pid())}) == 3

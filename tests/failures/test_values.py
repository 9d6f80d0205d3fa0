"""Values, logs and frames arrive exactly."""

import os
import random

import pytest

VALUES = [
    b"a b",
    b"  ",
    b'it\'s "so"',
    b"$HOME $(touch pwned) `touch pwned`",
    b"; touch pwned",
    b"two\nlines\n",
    b"-n",
    b"\xff\xfe not utf-8 \xe9",
    "é 日本 🙂".encode(),
    b"007",
    b"* {line} \\udcff \\",
]


@pytest.mark.parametrize(
    "command",
    [
        ("--", "printf", r"%s\0%s\0%s\0", "{}", "{line}", "{}"),
        ("--shell", r"""printf '%s\0' {} "{line}" '{}'"""),
        ("--env", "V={}", "--shell", r'''printf '%s\0' "$V" "$V" "$V"'''),
    ],
    ids=["argv", "script", "environment"],
)
@pytest.mark.parametrize("locale", ["C.UTF-8", "POSIX"])
def test_odd_values_arrive_exactly(sf, command, locale):
    sf.env["LC_ALL"] = locale
    result = sf("run", "--keep-order", "--lines", "-", "--null", *command, stdin=b"\0".join(VALUES))
    assert result.raw.split(b"\0")[:-1] == [value for value in VALUES for _ in range(3)]
    listed = [job["values"]["line"] for job in sf.json_lines("jobs", 1)]
    assert [value.encode("utf-8", "surrogateescape") for value in listed] == VALUES
    assert len(sf("jobs", 1).lines) == len(VALUES) + 1
    assert os.listdir(sf.work) == []


def test_odd_names_of_files_directories_and_variables_work(sf):
    folder = os.fsencode(sf.work) + b"/\xff dir"
    os.mkdir(folder)
    with open(folder + b"/-\xe9\n.txt", "w") as file:
        file.write("found")
    env = sf.env | {"ODD": "\udcfe"}
    script = b"cat -- {path}; printf %s $ODD \xfd"
    result = sf("run", "--glob", "*.txt", "--shell", script, cwd=folder, env=env)
    assert result.raw == b"found\xfe\xfd"
    for command in ("status", "jobs", "why", "history"):
        assert sf(command, 1).out
        assert sf.json_lines(command, 1)


def test_binary_logs_come_back_exactly(sf):
    data = random.Random(3).randbytes(5_000_000)
    (sf.work / "data").write_bytes(data)
    assert sf("run", "--range", "1-2", "--shell", "cat data; tail -c 999 data >&2").raw == data * 2
    assert sf("logs", "1/main/2").raw == data
    assert sf("logs", "--stderr", 1).raw == data[-999:] * 2


def test_chunks_render_exactly_the_frames_asked_for_once(sf):
    frames = "1-10,8-20x3,30-25,-2--1,41-50y3,60-70:4"
    result = sf("run", "--range", frames, "--chunk", 4, "--", "seq", "{first}", "{step}", "{last}")
    asked = {*range(1, 11), 11, 14, 17, 20, *range(25, 31), -2, -1, 42, 43, 45, 46, 48, 49}
    assert sorted(map(int, result.lines)) == sorted(asked | set(range(60, 71)))
    assert sf.job("1/main/27").values == {
        "first": "30",
        "last": "27",
        "step": "-1",
        "range": "30-27x-1",
    }

"""Which line of a failed job says what went wrong, and which such lines are of one kind."""

import random
import subprocess
import sys

import pytest

from surefoot.core.failures import error_kinds
from surefoot.core.failures.error_kinds import kind_of, place, shared_text
from surefoot.core.failures.error_lines import error_line
from surefoot.protocol.states import Reason
from tests.support.needs import need_program

CHAINED = """
try:
    {}["$X"]
except KeyError as error:
    raise ValueError("bad sheet\\nsee the error: above") from error
"""
WITH_SHUTDOWN_NOISE = """
import atexit
class Handle:
    def __del__(self): raise OSError("already closed")
handle = Handle()
atexit.register(lambda: 1 / 0)
open("/nowhere/$X")
"""
IN_A_GROUP = """
try:
    {}["$X"]
except KeyError as error:
    raise ExceptionGroup("tasks", [error]) from None
"""
BEHIND_A_PROGRESS_BAR = r"""
import sys
for n in range(40): sys.stderr.write(f"\r{n:3}%|###  | {n}/100 [00:01<00:02, 9.9it/s]")
sys.exit("\x1b[1;31mtoo few reads in $X\x1b[0m")
"""
NOT_FOUND = "No such file or directory"
REAL_PROGRAMS = [
    ("python", "open('$X/a b.txt')", f"FileNotFoundError: [Errno 2] {NOT_FOUND}: '…'"),
    ("python", CHAINED, "ValueError: bad sheet"),
    ("python", WITH_SHUTDOWN_NOISE, f"FileNotFoundError: [Errno 2] {NOT_FOUND}: '…'"),
    ("python", BEHIND_A_PROGRESS_BAR, "too few reads in …"),
    ("python", "assert 0, '\\nnot equal: $X'", "AssertionError: not equal: …"),
    ("python", "import nupmy", "ModuleNotFoundError: No module named 'nupmy'"),
    ("python", "def $X(:", "SyntaxError: invalid syntax"),
    ("python", "def $X(): $X()\n$X()", "RecursionError: maximum recursion depth exceeded"),
    ("python", IN_A_GROUP, "KeyError: '…'"),
    ("python", "print('ERROR: no reads in $X'); print('bye'); exit(1)", "ERROR: no reads in …"),
    ("python", "import subprocess as s; s.check_call(['cat', '$X'])", f"cat: …: {NOT_FOUND}"),
    ("bash", "smatools $X", "bash: line 1: smatools: command not found"),
    ("bash", "echo start >&2; cat $X; false", f"cat: …: {NOT_FOUND}"),
    ("bash", "set -u; echo $nope $X", "bash: line 1: nope: unbound variable"),
    ("sh", "./$X", "sh: 1: …: not found"),
    (
        "samtools",
        "samtools view $X.bam",
        f'samtools view: failed to open "…" for reading: {NOT_FOUND}',
    ),
    (
        "povray",
        "echo 'sphere { 0, 1 pigment { color Rde } }' > $X.pov; povray -D +I$X.pov",
        "File '…' line 1: Parse Error: No matching } in 'pigment', undeclared identifier 'Rde' "
        "found instead",
    ),
    (
        "ffmpeg",
        "ffmpeg -hide_banner -f lavfi -i color -vf $X -f null -",
        "[AVFilterGraph …] No such filter: '…'",
    ),
    (
        "node",
        "node -e \"require('fs').readFileSync('$X')\"",
        "Error: ENOENT: no such file or directory, open '…'",
    ),
    (
        "gcc",
        "echo 'int main() { x = 1; return }' > $X.c; LC_ALL=C gcc -fdiagnostics-color $X.c",
        "…: error: 'x' undeclared (first use in this function)",
    ),
    (
        "perl",
        'perl -e \'open(F, "<$X") or die "no $X: $!"\'',
        f"no …: {NOT_FOUND} at -e line 1.",
    ),
]
# CI does not have these languages, so these texts imitate what they print.
RECORDED = [
    (
        'Error in file(file, "rt") : cannot open the connection\nCalls: read.table -> file\n'
        'In addition: Warning message:\nIn file(file, "rt") :\n'
        f"  cannot open file '$X': {NOT_FOUND}\nExecution halted\n",
        'Error in file(file, "rt") : cannot open the connection',
    ),
    (
        "Error in library($X) : \n  there is no package called 'edgeR'\nExecution halted\n",
        "Error in library(…) : there is no package called 'edgeR'",
    ),
    (
        'Exception in thread "main" java.lang.RuntimeException: failed\n\tat A.main(A.java:3)\n'
        "Caused by: java.io.IOException: cannot read $X\n\tat A.read(A.java:9)\n\t... 1 more\n",
        "java.io.IOException: cannot read …",
    ),
    (
        "panic: runtime error: index out of range [5] with length 3\n\ngoroutine 1 [running]:\n"
        "main.main()\n\t/src/$X.go:8 +0x1d\nexit status 2\n",
        "panic: runtime error: index out of range [5] with length 3",
    ),
    (
        "\nthread 'main' (77) panicked at src/main.rs:2:5:\nno reads in $X\n"
        "note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace\n",
        "panicked at src/main.rs:2:5: no reads in …",
    ),
]
NAMES = ("s1", "a_much_longer_name_than_fits_in_what_is_left_of_a_line_22")


def titles(messages, values=lambda _: ()):
    known = []
    for at, message in enumerate(messages):
        if placed := place(kind_of(message, values(at)), known):
            known = [each for each in known if each.id != placed.kind.id]
            known = [each for each in known if each not in placed.replaced] + [placed.kind]
    return [each.in_words() for each in known]


def line_of(stderr, stdout=b"", reason=Reason.EXIT_CODE, evidence=""):
    return error_line(reason, evidence, stderr, stdout)


@pytest.mark.slow
@pytest.mark.parametrize(("program", "source", "title"), REAL_PROGRAMS)
def test_a_real_program_fails_alike_for_different_files(tmp_path, program, source, title):
    if program != "python":
        need_program(program)
    runner = {"python": sys.executable, "sh": "sh"}.get(program, "bash")
    lines = []
    for name in NAMES:
        command = [runner, "-c", source.replace("$X", name)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
        lines.append(line_of(done.stderr, done.stdout))
    assert titles(lines) == [title]


@pytest.mark.parametrize(("stderr", "title"), RECORDED)
def test_r_java_go_and_rust_fail_alike_for_different_files(stderr, title):
    assert titles(line_of(stderr.replace("$X", name).encode()) for name in NAMES) == [title]


@pytest.mark.parametrize(
    "details",
    [
        ("'/data/a.txt'", "'my results (final).csv'", '"it\'s"'),
        ("/data/a", "reads.fq", "https://example.org/x?id=1"),
        ("-1.5e-3", "0x7f3a9c", "nan", "12,345"),
        ("10.0.0.1:80", "ada@example.org"),
        ("2027-01-02T10:13:26Z", "Sat Jan  2 10:13:26 2027", "Mon Feb 15 01:00:00 2027"),
        ("['a']", "['a', 'b', 'c']"),
        ("liver", "lung", "brain", "skin", "heart"),
    ],
)
def test_messages_that_differ_only_in_a_detail_are_of_one_kind(details):
    found = titles(f"PermissionError: may not read {each} today" for each in details)
    assert len(found) == 1, found
    assert found[0].startswith("PermissionError: may not read ") and "…" in found[0]


def test_an_items_own_values_never_set_its_job_apart():
    names = ["a", "New York", "liver"]
    messages = [f"ValueError: {name} is not a city" for name in names]
    assert titles(messages, lambda at: [names[at]]) == ["ValueError: … is not a city"]


@pytest.mark.parametrize(
    "messages",
    [
        [f"{name}Error: cannot use the file 'x'" for name in ("OS", "Key", "Type", "Value", "EOF")],
        ["requests.exceptions.ReadTimeout: no", "requests.exceptions.ConnectTimeout: no"],
        [f"ModuleNotFoundError: No module named '{name}'" for name in ("numpy", "h5py")],
        ['"bwa" is not on the PATH', '"bowtie2" is not on the PATH'],
        [f"cat: a.txt: {NOT_FOUND}", "cat: a.txt: Permission denied"],
        [f"curl: (22) The requested URL returned error: {status}" for status in (404, 503)],
    ],
)
def test_different_problems_are_different_kinds(messages):
    assert titles(messages) == messages


def test_a_thousand_different_messages_make_a_bounded_number_of_kinds():
    choose = random.Random(1)
    words = ["".join(choose.choices("abcdef", k=8)) for _ in range(2000)]
    found = titles(f"ValueError: {words.pop()} {words.pop()}" for _ in range(1000))
    assert len(found) == error_kinds.MAX_DETAILED_KINDS_PER_STEP + 1
    assert found[-1] == "ValueError…"


def test_silence_binary_data_and_results_give_no_message():
    assert line_of(b"") is None
    assert line_of(random.Random(1).randbytes(16_000)) is None
    assert line_of(b"", stdout=b"mean error 0.3\n0 errors: good\n") is None
    assert line_of(b"\r 10%|#  | 1/10 [00:01<00:09]\r 20%|## | 2/10 [00:02<00:08]") is None
    assert line_of(b"reading the input\n", reason=Reason.SIGNAL) is None


def test_messages_that_share_no_word_give_their_group_no_title():
    assert shared_text([kind_of("no s1"), kind_of("no s2")]) == "no …"
    assert shared_text([kind_of("s1"), kind_of("s2")]) is None


def test_a_later_command_that_fails_counts_over_an_earlier_traceback():
    traceback = b'Traceback (most recent call last):\n  File "a", line 1\n    x\nKeyError: 1\n'
    assert line_of(traceback + b"ERROR: the job failed\n") == "KeyError: 1"
    assert line_of(traceback + b"a.sh: line 2: bwa: command not found\n").endswith("not found")


def test_an_ending_other_than_an_exit_is_not_told_apart_by_what_the_job_printed():
    assert line_of(b"error: slow\n", reason=Reason.TIMEOUT, evidence="ran for 1.3s") is None
    evidence = '"out/1" was not created\nthe job created these undeclared files: "x"'
    assert line_of(b"error: x\n", b"", Reason.OUTPUT_MISSING, evidence) == '"out/1" was not created'


def test_no_output_can_fail_a_round_or_give_two_patterns_one_id():
    choose, patterns = random.Random(1), {}
    pieces = [*" \n\r\t\0:'\"`|…1a\udcff", "ab", "Error", '\n  File "a", line 1\n', "\x1b[", "  | "]
    for _ in range(1500):
        text = "".join(choose.choices(pieces, k=choose.randrange(12)))
        reason = choose.choice([Reason.EXIT_CODE, Reason.START_FAILED])
        if line := line_of(text.encode(errors="surrogateescape"), b"", reason, text):
            kind = kind_of(line, [text[:2]])
            assert patterns.setdefault(kind.id, kind.pattern) == kind.pattern
            assert kind.in_words() == line and line.isprintable()

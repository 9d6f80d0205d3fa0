"""Find the one line that says what went wrong, in a failed attempt's result or in its output.

The line is always text that the job or its node wrote. So a poor choice gives a less useful group,
and never a false one.
"""

import re
from collections.abc import Iterator
from itertools import takewhile

from surefoot.protocol.states import Reason

EXPLAINED_BY_OUTPUT = (Reason.EXIT_CODE, Reason.SIGNAL)
_EXPLAINED_BY_EVIDENCE = (
    *(Reason.COMMAND_NOT_FOUND, Reason.START_FAILED, Reason.BAD_ACCOUNT, Reason.INPUT_CHANGED),
    *(Reason.OUTPUT_MISSING, Reason.OUTPUT_INVALID, Reason.RETURN_INVALID, Reason.RESULT_INVALID),
)
WITH_ERROR_LINES = (*EXPLAINED_BY_OUTPUT, *_EXPLAINED_BY_EVIDENCE)
"""Any other reason, such as a timeout, says all that there is to say."""
SYSTEM_ERRORS = (
    "No such file or directory|Permission denied|Is a directory|Not a directory|File exists|"
    "No space left on device|Disk quota exceeded|Read-only file system|Input/output error|"
    "Operation not permitted|Stale file handle|Cannot allocate memory|Too many open files|"
    "Connection refused"
)
EXCEPTION_NAME = r"(?:[\w$]+\.)*[\w$]*(?:Error|Exception)"

_MAX_LINE_CHARACTERS = 500
_RECENT_MESSAGES = 50
"""An error that was followed by more messages than this is not what ended the job."""
_CALL_RAISED = "the call raised "

_TERMINAL_CODE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|\(B)")
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffd\u2028\u2029]")
_PROGRESS_BAR = re.compile(r"^.*\d%\|[^|]*\|[^]]*\]|^.*\dit \[\d[^]]*\]")
_WORD = re.compile(r"[^\W\d_]{2}")

_PYTHON_FRAME = re.compile(r' +File ".*", line \d+(?:,|$)')
_PYTHON_START = "Traceback (most recent call last):"
_PYTHON_GROUP_MARGIN = re.compile(r" +[|+] ")
_PYTHON_CLEAN_UP = re.compile(r"Exception ignored |Error in atexit")
_REPORTS = re.compile(
    rf"""
      (?:Exception\ in\ thread\ ".*?"\ |Caused\ by:\ )(?P<java>[\w$]+\.[\w$.]+(?::.*)?$)
    | (?:Uncaught\ )?(?P<exception>{EXCEPTION_NAME}(?:\ \[\w+\])?:.*)
    | (?P<r>Error\ in\ .*:.*)
    | (?P<go>(?:panic|fatal\ error):\ .*)
    | thread\ '.*?'\ (?:\(\d+\)\ )?(?P<rust>panicked\ at\ .*|has\ overflowed.*)
    """,
    re.VERBOSE,
)
"""The first lines of the reports with which Java, node, R, Go and Rust end a program."""
_SHELL_ERROR = re.compile(
    rf"^(?:\S+: (?:line )?\d+: (?!warning:)\D|[\w./ -]+: .*: (?:{SYSTEM_ERRORS})$|(?i:fatal): )"
)
_COMPILER_ERROR = re.compile(r"\S+:\d+(?::\d+)?: (?:fatal )?error: |error\[E\d+\]: ")
_LABELLED_ERROR = re.compile(r"(?i:\b(?:error|fatal)\s?[:\]])|\b(?:ERROR|FATAL|CRITICAL)\b|\[E::")
_PLAIN_ERROR = re.compile(
    rf"\b(?:error|fatal|failed|cannot|can't|could not|couldn't|unable to|not found|invalid|denied|"
    rf"undefined|unbound|assertion|segmentation fault|killed|{SYSTEM_ERRORS})\b| line \d+\.$",
    re.IGNORECASE,
)
_NOISE = re.compile(
    r"""
    # What a program says after any error.
      Execution\ halted | Calls:\  | In\ addition: | Backtrace: | Run\ `rlang | Node\.js\ v\d
    | \(Use\ `node | Require\ stack: | BEGIN\ failed | Compilation\ failed | Execution\ of\ .*\ abor
    | Render\ failed | Fatal\ error\ in\ (?:parser|renderer) | compilation\ terminated | collect2:
    | exit\ status\ \d | goroutine\ \d | created\ by\  | [\w./*()]+\(.*\)$ | stack\ backtrace:
    | note:\  | error:\ aborting\ due | For\ more\ information | [Uu]sage: | Try\ ['`] | srun:
    | g?make(?:\[\d+\])?:\ (?:\*\*\*\ \[|Leaving|Entering) | \[surefoot: | Extension\ modules:
    | Conversion\ failed! | Error\ while\ processing\ the\ decoded | Failed\ to\ inject\ frame
    | Error\ reinitializing\ filters | Error\ initializing\ output\ stream\ \S+\ --\ Error\ while
    | \[AVFilterGraph\ @\ \w+\]\ Error\ initializing\ filter
    # Warnings, and counts of no errors.
    | .*(?:\bwarning:|Warning\b|\bWARN(?:ING)?\b|\[W::|:\ note:\ |\b(?:0|[Nn]o)\ (?:errors|failed))
    """,
    re.VERBOSE,
)


def error_line(reason: Reason, evidence: str, stderr_end: bytes, stdout_end: bytes) -> str | None:
    """Return the line that says why an attempt failed, or None if there is no such line."""
    if reason not in WITH_ERROR_LINES:
        return None
    if reason in _EXPLAINED_BY_EVIDENCE:
        return _tidied(evidence.partition("\n")[0]) or None
    for line in evidence.split("\n"):
        if line.startswith(_CALL_RAISED):
            return _tidied(line.removeprefix(_CALL_RAISED))
    stderr = _recent_lines(stderr_end)
    found = _reported_error(stderr) or _last_error(stderr, _LABELLED_ERROR, _PLAIN_ERROR)
    if not found:
        # Results go to stdout too, so only a line that is marked as an error counts there.
        stdout = _recent_lines(stdout_end)
        found = _reported_error(stdout) or _last_error(stdout, _LABELLED_ERROR, _SHELL_ERROR)
    # A script that exits often says why in its own words. A job that was killed had no such chance.
    if not found and reason is Reason.EXIT_CODE:
        found = next((line for line in reversed(stderr) if _is_message(line)), None)
    return _tidied(found) if found else None


def _tidied(line: str) -> str:
    return " ".join(_UNPRINTABLE.sub(" ", line[:_MAX_LINE_CHARACTERS]).split())


def _is_message(line: str) -> bool:
    return not line[0].isspace() and not _NOISE.match(line) and _WORD.search(line) is not None


def _recent_lines(output: bytes) -> list[str]:
    """Return the last lines as a terminal would show them, without progress bars or binary data."""
    text = _TERMINAL_CODE.sub("", output.decode(errors="replace"))
    lines, messages = [], 0
    for written in reversed(text.split("\n")):
        line = written.rstrip().rpartition("\r")[2][:_MAX_LINE_CHARACTERS]
        if "]" in line:
            line = _PROGRESS_BAR.sub("", line)
        if line.strip() and 10 * len(_UNPRINTABLE.findall(line)) <= len(line):
            lines.append(line)
            messages += not line[0].isspace() and not line.endswith(")")
            if messages > _RECENT_MESSAGES:
                break
    return [*_unwrapped(lines[::-1])]


def _unwrapped(lines: list[str]) -> Iterator[str]:
    """Join the lines that POV-Ray wraps. Each continuation starts with exactly one space."""
    whole = ""
    for line in lines:
        if whole and line[0] == " " and line[1].strip() and not whole[0].isspace():
            whole = (whole + line)[:_MAX_LINE_CHARACTERS]
            continue
        if whole:
            yield whole
        whole = line
    if whole:
        yield whole


def _reported_error(lines: list[str]) -> str | None:
    """Find the last report of an uncaught error, unless a later command has failed as well."""
    at, found = _python_exception(lines) or _other_report(lines) or (0, None)
    if found is None or any(_SHELL_ERROR.match(line) for line in lines[at + 1 :]):
        return None
    if found.startswith("subprocess.CalledProcessError"):
        # This says only that another program failed. That program has usually said why.
        return _last_error(lines[:at], _LABELLED_ERROR, _PLAIN_ERROR) or found
    if found.rstrip().endswith(":") and at + 1 < len(lines) and _WORD.search(lines[at + 1]):
        return f"{found} {lines[at + 1]}"
    return found


def _python_exception(lines: list[str]) -> tuple[int, str] | None:
    """Find the line that follows the frames of the last traceback that ended the program."""
    found, is_in_frames, is_clean_up = None, False, False
    for at, line in enumerate(lines):
        if margin := _PYTHON_GROUP_MARGIN.match(line):
            line = line[margin.end() :] or " "
        if _PYTHON_CLEAN_UP.match(line):
            is_clean_up = True
        elif _PYTHON_FRAME.match(line):
            is_in_frames = True
        elif is_in_frames and not line[0].isspace() and line != _PYTHON_START:
            if re.match(r"[\w.<>]+(?::|$)", line) and not is_clean_up:
                found = at, line
            is_in_frames = is_clean_up = False
    return found


def _other_report(lines: list[str]) -> tuple[int, str] | None:
    for at in reversed(range(len(lines))):
        match = _REPORTS.match(lines[at])
        if match and not _NOISE.match(lines[at]) and not _is_in_clean_up(lines, at):
            return at, match[match.lastgroup or 0]
    return None


def _is_in_clean_up(lines: list[str], at: int) -> bool:
    """Return whether a line ends a traceback that Python printed while it was shutting down."""
    before = reversed(lines[:at])
    frames = len([*takewhile(lambda line: line[0].isspace() or line == _PYTHON_START, before)])
    return frames < at and _PYTHON_CLEAN_UP.match(lines[at - frames - 1]) is not None


def _last_error(lines: list[str], *shapes: re.Pattern[str]) -> str | None:
    errors = [
        line
        for at, line in enumerate(lines)
        if any(shape.search(line) for shape in shapes) or _SHELL_ERROR.match(line)
        if _is_message(line) and not _is_in_clean_up(lines, at)
    ]
    if errors and _COMPILER_ERROR.match(errors[-1]):
        # A compiler goes on after an error, and its later errors often follow from the first.
        return next(line for line in errors if _COMPILER_ERROR.match(line))
    return errors[-1] if errors else None

"""Run one job's calls. This file is sent with the job, so nodes need only Python and cloudpickle.

A failed job has no outputs, so its exception is written at the end of its log, after `MARK`.
"""

import base64
import os
import pickle
import sys
import traceback
from contextlib import suppress

import cloudpickle

MARK = b"\n[surefoot: the exception, pickled] "
END_BYTES = 60_000
"""How much of the end of a log is always kept."""


def _report(error: BaseException) -> None:
    own_frame = error.__traceback__
    traceback_text = "".join(
        traceback.format_exception(type(error), error, own_frame and own_frame.tb_next)
    )
    print(traceback_text, end="", file=sys.stderr, flush=True)
    try:
        pickled = cloudpickle.dumps(error)
    except Exception:
        pickled = b""
    kept = pickled if len(pickled) < END_BYTES // 3 else b""
    message = pickle.dumps((kept, traceback_text.encode(errors="replace")[-END_BYTES // 3 :]))
    with suppress(ValueError):
        sys.stdout.flush()
    with open(1, "wb", closefd=False) as out:
        out.write(MARK + base64.b64encode(message) + b"\n")


def main() -> None:
    function_path, calls_path, result_path = map(os.path.abspath, sys.argv[1:])
    try:
        with open(function_path, "rb") as file:
            directory, search = pickle.load(file)
            sys.path[:] = [*search, *sys.path[1:]]
            with suppress(OSError):  # This node may not have the directory.
                os.chdir(directory)
            function = pickle.load(file)
        with open(calls_path, "rb") as file:
            calls = pickle.load(file)
        results = [function(*args, **kwargs) for args, kwargs in calls]
        with open(result_path, "wb") as file:
            cloudpickle.dump(results, file)
    except BaseException as error:
        _report(error)
        sys.exit(1)


if __name__ == "__main__":
    main()

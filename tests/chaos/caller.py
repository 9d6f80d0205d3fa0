"""A user's script: make calls through an Executor, and print what became of each future.

It is run as a program, so its functions are pickled whole. The arguments are a mode and a number.
"""

import hashlib
import json
import os
import random
import sys
import time
from typing import NamedTuple

import surefoot

MODES = {"forked": {}, "reused": {"max_tasks_per_child": 1000}}


class Call(NamedTuple):
    seconds: float
    size: int
    takes: list[int]
    """The indexes of the calls whose futures are its arguments."""
    options: dict
    fails_with: str | None = None


def note(name, *words):
    with open(f"{os.environ['CHAOS']}/{name}", "a") as file:
        file.write(" ".join(map(str, words)) + "\n")


def checksum(data):
    return hashlib.sha256(data).hexdigest()


def summary(value):
    return value | {"data": checksum(value["data"])}


def bytes_of(seed, size):
    return random.Random(seed).randbytes(size)


def work(key, seconds, raises, data, *arguments):
    """Return a value that only this execution, with just these arguments, could have made."""
    job, attempt, node = (os.environ[f"SUREFOOT_{each}"] for each in ("JOB", "ATTEMPT_ID", "NODE"))
    # The faults tell a busy worker from an idle one by this open file.
    with open(f"{os.environ['CHAOS']}/busy", "a"):
        namespace = os.stat("/proc/self/ns/pid").st_ino
        note("processes", attempt, namespace, os.getpid(), os.getppid())
        note("record", "start", job, attempt, node)
        print(attempt)
        time.sleep(seconds)
        note("record", int(raises), job, attempt, node)
    if raises:
        raise KeyError(key, int(attempt))
    return {
        "key": key,
        "attempt": int(attempt),
        "got": checksum(data),
        "arguments": [summary(each) for each in arguments],
        "data": bytes_of(int(attempt), len(data)),
    }


def plan(number):
    chance, calls = random.Random(number), []
    for index in range(24):
        size = chance.choice((10, 10, 10, 40_000, 400_000))
        takes = chance.sample(range(min(index, 6)), min(index, chance.choice((0, 0, 1, 2))))
        has_retries = size > 10 or chance.random() < 0.5
        options = {"retries": 50, "retry_delay": "0.3s"} if has_retries else {}
        calls.append(Call(chance.choice((0, 0, 0, 0.2, 0.4)), size, takes, options))
    # If nothing ended the endless call after its keeper's death, its process would be found.
    endless = Call(600, 10, [], {"timeout": "1s"}, "timeout")
    return [*calls, endless, Call(0, 10, [], {}, "exit_code"), Call(0, 10, [len(calls) + 1], {})]


def connected(mode, env):
    """Before a server's first answer, a client gives up within seconds. Later it waits minutes."""
    while True:
        pool = surefoot.Executor(mode, env=env, **MODES[mode])
        if not isinstance(pool.submit(int).exception(), surefoot.Unavailable):
            return pool


def ending_of(future):
    if error := future.exception():
        return {"error": type(error).__name__, "args": error.args}
    return {"value": summary(future.result())}


def main(mode, number):
    env = {"CHAOS": os.environ["CHAOS_ROOT"], "CHAOS_MODE": mode}
    with connected(mode, env) as pool:
        futures, began = [], time.time()
        for index, (seconds, size, takes, options, fails_with) in enumerate(plan(number)):
            key, arguments = f"{number}.{index}", [futures[at] for at in takes]
            data, raises = bytes_of(key, size), fails_with == "exit_code"
            futures.append(
                pool.options(**options).submit(work, key, seconds, raises, data, *arguments)
            )
            if index == 16:
                futures[0].exception()  # Later calls then take a value that is already stored.
    report = {"batch": str(pool.batch), "began": began, "ended": time.time()}
    print(json.dumps(report | {"endings": [*map(ending_of, futures)]}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))

"""Time function calls on two slots: calling.py CONTENDER CASE COUNT. It prints the seconds.

Each contender's workers have started before the clock does, except in the case `initializer`.
Dask runs this in an environment of its own.
"""

import os
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager


def square(number):
    return number * number


def import_slowly(path):
    with open(path, "a") as file:
        print(os.getpid(), file=file)
    time.sleep(2)


@contextmanager
def dask():
    from distributed import Client

    local = {"host": "127.0.0.1", "dashboard_address": None}
    with Client(n_workers=2, threads_per_worker=1, **local) as client:
        yield (
            lambda numbers: client.gather(client.map(square, numbers, pure=False)),
            lambda number: client.submit(square, number, pure=False).result(),
        )


@contextmanager
def executor(make, **options):
    with make(max_workers=2, **options) as pool:
        yield (
            lambda numbers: list(pool.map(square, numbers)),
            lambda number: pool.submit(square, number).result(),
        )


def opened(contender, **options):
    if contender == "dask":
        return dask()
    if contender == "stdlib":
        return executor(ProcessPoolExecutor, **options)
    import surefoot

    if contender == "reused":
        options["max_tasks_per_child"] = 1_000_000
    return executor(surefoot.Executor, **options)


def main(contender, case, count, *more):
    numbers = range(int(count))
    options = {"initializer": import_slowly, "initargs": more} if case == "initializer" else {}
    with opened(contender, **options) as (call_all, call_one):
        if case != "initializer":
            call_all(range(20))
        if case == "round_trip":
            times = []
            for number in numbers:
                started = time.perf_counter()
                assert call_one(number) == square(number)
                times.append(time.perf_counter() - started)
            print(statistics.median(times))
            return
        started = time.perf_counter()
        assert call_all(numbers) == [*map(square, numbers)]
        print(time.perf_counter() - started)


if __name__ == "__main__":
    main(*sys.argv[1:])

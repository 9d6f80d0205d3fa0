"""A program that was written for `ProcessPoolExecutor` prints the same with `Executor`."""

import pytest

import surefoot

pytestmark = pytest.mark.one_ledger

PRELUDE = """
    import concurrent.futures, dataclasses, enum, functools, multiprocessing, os, sys
    import surefoot

    Pool = surefoot.Executor if sys.argv[1] == "ours" else concurrent.futures.ProcessPoolExecutor
"""
INNER_POOLS = """
    def double(n):
        return 2 * n

    def fan_out(method, function=None):
        with multiprocessing.get_context(method).Pool(2) as inner:
            return inner.map(function or double, [1, 2])

    def triple(n):
        return 3 * n

    def options():
        return sys.argv[2:], os.path.basename(__file__), __name__

    if __name__ == "__main__":
        with Pool(2) as pool:
            calls = (fan_out, "fork"), (fan_out, "fork", triple), (fan_out, "spawn"), (options,)
            for future in [pool.submit(*call) for call in calls]:
                print(future.result())
"""
STATE = """
    MODEL = None
    REGISTRY = {}
    calls = 0

    class Cache:
        loaded = None

    @dataclasses.dataclass
    class Point:
        x: int

    class Colour(enum.Enum):
        RED = 1

    class Refused(Exception):
        pass

    class Counter:
        count = 0

        def bump(self):
            self.count += 1
            return self.count

    def load(name):
        global MODEL
        MODEL, REGISTRY["m"], Cache.loaded = name, name + "!", name + "?"

    @functools.lru_cache
    def once():
        return os.urandom(8)

    def read(point):
        global calls
        calls += 1
        return MODEL, REGISTRY, Cache.loaded, calls, Point(point.x + 1), Colour.RED

    def other(_):
        return MODEL, Cache.loaded, calls, once()

    def refuse():
        raise Refused("no")

    def are_one(a, b):
        return a is b

    if __name__ == "__main__":
        with Pool(max_workers=1, initializer=load, initargs=("m",)) as pool:
            for x in range(3):
                result = pool.submit(read, Point(x)).result()
                print(result, result[4] == Point(x + 1), result[5] is Colour.RED)
            first, second = (pool.submit(other, Cache()).result() for _ in range(2))
            print(first[:3], first == second)
            print(isinstance(pool.submit(refuse).exception(), Refused), MODEL, calls)
            counter, large = Counter(), list(range(100_000))
            print([pool.submit(counter.bump).result() for _ in range(2)])
            print(pool.submit(are_one, large, b=large).result())
            print(repr(pool.submit(sys.exit, 3).exception()))
"""
IDIOMS = """
    from os import environ
    from random import randint, random

    LIMIT = 3

    class Shape:
        @functools.cached_property
        def area(self):
            return [LIMIT]

    @functools.singledispatch
    def size(thing):
        return 1

    @size.register
    def _(things: list):
        return sum(map(size, things))

    def area():
        shape = Shape()
        return shape.area, shape.area is shape.area

    WIDTH = 5

    def local_class():
        class Row:
            width = WIDTH

        return Row.width

    def draw(_):
        return random(), randint(0, 1 << 60)

    def has_own_environment():
        return environ is os.environ

    if __name__ == "__main__":
        for options in ({}, {"initializer": int}):
            with Pool(1, **options) as pool:
                for call in (area,), (size, [1, [2, 3]]), (local_class,), (has_own_environment,):
                    print(pool.submit(*call).result())
                print([len(set(each)) for each in zip(*pool.map(draw, range(4)))])
"""


@pytest.mark.parametrize(
    "program", [INNER_POOLS, STATE, IDIOMS], ids=["inner pools", "state", "idioms"]
)
def test_a_program_prints_the_same(script, program):
    theirs = script(PRELUDE + program, "theirs", "--fast")
    assert len(theirs) >= 4
    assert script(PRELUDE + program, "ours", "--fast") == theirs


def test_a_reused_worker_sees_a_global_that_the_program_has_changed(script):
    program = """
        import surefoot

        RATE, MODEL = 1, None

        class Settings:
            depth = 1

        def load():
            global MODEL
            MODEL = "m"

        def scale():
            return 1

        def fit():
            return RATE, Settings.depth, scale(), MODEL

        with surefoot.Executor(1, initializer=load) as pool:
            print(pool.submit(fit).result())
            RATE = 2
            print(pool.submit(fit).result())
            Settings.depth = 3
            print(pool.submit(fit).result())

            def scale():
                return 4

            print(pool.submit(fit).result())
            for MODEL in ("mine", None):
                print(pool.submit(fit).result())
    """
    expected = [(1, 1, 1, "m"), (2, 1, 1, "m"), (2, 3, 1, "m"), (2, 3, 4, "m")]
    assert script(program) == [*map(str, [*expected, (2, 3, 4, "mine"), (2, 3, 4, "m")])]


def test_a_returned_object_leaves_the_programs_class_as_it_was(script):
    program = """
        import surefoot

        UNIT = "m"

        class Length:
            def __repr__(self):
                return UNIT

        def fail():
            raise ValueError

        with surefoot.Executor() as pool:
            length = pool.submit(pool.submit(Length).result().__class__).result()
            UNIT = "km"
            print(length, type(length) is Length)
            print(pool.submit(fail).exception().__cause__)
    """
    first, *traceback = script(program)
    assert first == "km True"
    assert "script.py" in traceback[2] and traceback[3].strip() == "raise ValueError"


def test_arguments_are_checked_as_a_process_pool_checks_them():
    for error, arguments in (
        (ValueError, {"max_workers": 0}),
        (ValueError, {"max_tasks_per_child": 0}),
        (TypeError, {"max_tasks_per_child": "1"}),
        (TypeError, {"initializer": 1}),
        (surefoot.BadInput, {"max_workers": 1, "max_parallel": 2}),
        (surefoot.BadInput, {"max_worker": 1}),
    ):
        with pytest.raises(error, match=next(iter(arguments))):
            surefoot.Executor(**arguments)

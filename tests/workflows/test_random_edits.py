"""Random graphs and random edits. A model that shares no code with Surefoot says what must run."""

import itertools
import shutil
from dataclasses import dataclass
from hashlib import md5

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import surefoot

ITEMS = (1, 2, 3)
SOURCES = ("src/a", "src/b", "src/c")


@dataclass
class Step:
    inputs: list
    """Sources, and the numbers of earlier steps."""
    is_wide: bool
    is_gather: bool
    salt: int
    digits: int
    """With few, different inputs often give the same output."""


@st.composite
def graphs(draw):
    steps = []
    for number in range(draw(st.integers(2, 7))):
        inputs = draw(
            st.lists(
                st.sampled_from([*range(number)] * 2 + [*SOURCES]),
                min_size=1,
                max_size=3,
                unique=True,
            )
        )
        steps.append(
            Step(
                inputs,
                draw(st.booleans()),
                draw(st.booleans()),
                0,
                draw(st.sampled_from([0, 1, 32])),
            )
        )
    return steps


KINDS = [
    "source",
    "source",
    "salt",
    "touch",
    "delete",
    "alter",
    "rename",
    "resources",
    "drop_input",
]
edits = st.lists(
    st.tuples(st.sampled_from(KINDS), st.integers(0, 20), st.integers(0, 2)), min_size=1, max_size=3
)


def declared(steps, step):
    for each in step.inputs:
        if each in SOURCES:
            yield each
        elif not steps[each].is_wide:
            yield f"out/{each}/1"
        else:
            yield f"out/{each}/{{i}}" if step.is_wide and not step.is_gather else f"out/{each}/*"


def model(steps, sources):
    """Give every output's content, and what its job's key is made of."""
    files, keys = dict(sources), {}
    for number, step in enumerate(steps):
        for item in ITEMS if step.is_wide else ITEMS[:1]:
            paths = [
                path.replace("*", str(other)).replace("{i}", str(item))
                for path in declared(steps, step)
                for other in (ITEMS if "*" in path else ITEMS[:1])
            ]
            text = f"{step.salt}\n" + "".join(files[path] for path in paths)
            output = f"out/{number}/{item}"
            files[output] = md5(text.encode()).hexdigest()[: step.digits]
            keys[output] = (
                output,
                step.salt,
                step.digits,
                *((path, files[path]) for path in paths),
            )
    return {path: files[path] for path in keys}, keys


def run(steps, folder, project, looks, cache):
    batch = surefoot.Batch("random", directory=folder, defaults={"cpus": looks["cpus"]})
    for number, step in enumerate(steps):
        batch.step(
            f"{looks['prefix']}{number}",
            each={"range": "1-3" if step.is_wide else "1"},
            inputs=list(declared(steps, step)),
            outputs=[f"out/{number}/{{i}}"],
            run="echo {outputs} >> $RECORD; "
            f"sum=$(echo {step.salt} | cat - {{inputs}} | md5sum); "
            f'printf %s "${{sum:0:{step.digits}}}" > {{outputs}}',
        )
    assert batch.submit(project=project, cache=cache).wait().state == "succeeded"
    return {str(path.relative_to(folder)): path.read_text() for path in folder.glob("out/*/*")}


def edit(kind, choice, value, steps, sources, folder, looks):
    source, step = SOURCES[choice % len(SOURCES)], steps[choice % len(steps)]
    output = folder / f"out/{choice % len(steps)}/1"
    if kind in ("source", "touch"):
        sources[source] = str(value) if kind == "source" else sources[source]
        (folder / source).write_text(sources[source])
    elif kind == "salt":
        step.salt = value
    elif kind == "drop_input":
        step.inputs = step.inputs[1:] or [source]
    elif kind == "delete":
        output.unlink(missing_ok=True)
    elif kind == "alter":
        output.write_text("altered")
    elif kind == "rename":
        looks["prefix"] = f"v{value}.s"
    else:
        looks["cpus"] = 0.5 + value / 2


@pytest.mark.one_ledger
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*inherited variable RECORD")  # It must not be in the key.
def test_a_cached_rerun_gives_the_same_files_as_no_cache_and_runs_only_new_keys(sf, monkeypatch):
    monkeypatch.setenv("SUREFOOT_HOME", str(sf.home))
    monkeypatch.setenv("RECORD", str(sf.work / "record"))
    names = (f"p{n}" for n in itertools.count())

    @settings(max_examples=30, suppress_health_check=list(HealthCheck))
    @given(graphs(), st.lists(edits, min_size=2, max_size=4))
    def check(steps, rounds):
        project = next(names)
        folder, looks, seen = sf.work / project, {"prefix": "s", "cpus": 1}, set()
        sources = dict.fromkeys(SOURCES, "0")
        for source, text in sources.items():
            sf.write(f"{project}/{source}", text)
        for changes in [[], *rounds]:
            for change in changes:
                edit(*change, steps, sources, folder, looks)
            files, keys = model(steps, sources)
            sf.write("record", "")
            cached = run(steps, folder, project, looks, cache=True)
            assert sorted(sf.words("record")) == sorted(
                p for p, key in keys.items() if key not in seen
            )
            seen.update(keys.values())

            fresh = next(names)
            shutil.copytree(folder / "src", sf.work / fresh / "src")
            assert cached == run(steps, sf.work / fresh, fresh, looks, cache=False) == files

    check()

"""Random workflows, and what their commands give by hand. Nothing here imports Surefoot.

Every job runs `WORK`. Its output and its returned value are a hash of all that it was given, so a
wrong or stale input shows in every result after it.
"""

from dataclasses import dataclass, field
from hashlib import md5
from typing import NamedTuple

SAMPLES = "abc"
WHOLE = "z"
"""The sample of a job that is not for any one sample."""

WORK = r"""
kind=$1 salt=$2 digits=$3 output=$4 sample=$5 memory=$7; shift 7
echo "$output $memory" >> "$RECORD"
text="$salt $output"
while [ "$1" != -- ]; do text+=" $1"; shift; done; shift
sum=$({ echo "$text"; [ $# = 0 ] || cat "$@"; } | md5sum)
echo "n=$((0x${sum: -4:1} % 3))" >> "$SUREFOOT_RETURN"
printf -v count %d "'$sample"
count=$(((count + salt) % 3))
case $kind in
file) printf %s "${sum:0:digits}" > "$output";;
split) for ((p = 1; p <= count + 1; p++)); do printf %s "${sum:0:digits}$p" > "$output$p"; done;;
maybe) for ((p = 1; p <= count; p++)); do printf %s "${sum:0:digits}$p" > "$output$p"; done;;
lines) seq $((count + 1)) > "$output";;
sheet) printf 'part,keep\n1,%d\n2,%d\n' $((count > 0)) $((count > 1)) > "$output";;
esac
"""


class Result(NamedTuple):
    files: dict[str, str]
    returned: str


def parts_of(kind, salt, sample):
    count = (ord(sample) + salt) % 3 + (kind in ("split", "lines"))
    return [str(part + 1) for part in range(count)]


def work(kind, salt, digits, output, sample, returns, contents, noise=""):
    """Do what `WORK` does. Only the simulation has `noise`, which makes each attempt differ."""
    text = " ".join([str(salt), output, *returns]) + "\n" + "".join(contents) + noise
    digest, parts = md5(text.encode()).hexdigest(), parts_of(kind, salt, sample)
    if kind in ("split", "maybe"):
        files = {output + part: digest[:digits] + part for part in parts}
    elif kind == "lines":
        files = {output: "".join(f"{part}\n" for part in parts)}
    elif kind == "sheet":
        files = {output: "part,keep\n" + "".join(f"{p},{int(p in parts)}\n" for p in "12")}
    else:
        files = {output: digest[:digits]} if kind == "file" else {}
    return Result(files, str(int(digest[-1], 16) % 3))


def memory_mb(returns, attempt):
    return 64 * min(attempt, 3) + sum(map(int, returns))


class Input(NamedTuple):
    source: "Step | str"
    """An earlier step, or a file of the user's."""
    is_gather: bool = False
    """It takes the files of all samples."""
    is_optional: bool = False
    otherwise: "Step | str | None" = None
    """The second choice of a `first_of`."""


@dataclass(eq=False)
class Step:
    number: int
    kind: str = "file"
    """What it makes: a `file`, a directory of parts (`split`, or `maybe` if that is optional),
    `lines` or a `sheet` that lists parts, or `nothing` but a returned value."""
    is_wide: bool = True
    over: "Step | None" = None
    """The step whose parts are this step's items."""
    is_by_directory: bool = False
    """It has one glob for all samples, so its jobs have no `{s}`."""
    reads_item: bool = False
    inputs: list[Input] = field(default_factory=list)
    reads: list["Step"] = field(default_factory=list)
    """The steps whose returns are in its command."""
    unless: "Step | str | None" = None
    """A sample or a part to leave out, `*` for all, or a step that must not have returned 0."""
    is_sized: bool = False
    is_temp: bool = False
    is_noisy: bool = False
    salt: int = 0
    digits: int = 32
    """With few, different inputs often give the same output."""

    @property
    def has_glob(self):
        return self.over is not None and self.over.kind not in ("lines", "sheet")

    @property
    def names(self):
        """The names of its items' values."""
        late = {"path" if self.has_glob else "part"} if self.over else set()
        return late | ({"s"} if self.is_wide and not self.is_by_directory else set())

    @property
    def root(self):
        return self.over.root if self.over else self

    @property
    def has_every_part(self):
        """A scatter over another has no job, not even an omitted one, for a part left out there."""
        over = self.over
        return not over or (over.unless not in ("1", "2") and over.has_every_part)

    @property
    def samples(self):
        return SAMPLES if self.is_wide else WHOLE

    def output(self, sample, part=None):
        inside = f"/{part}" if self.over else "/" if self.kind in ("split", "maybe") else ""
        return f"o/{self.number}/{sample}{inside}"

    def producers(self):
        """Yield each step that it depends on, and whether it needs all of that step's samples."""
        for each in self.inputs:
            sources = (each.source, each.otherwise)
            yield from ((source, each.is_gather) for source in sources if isinstance(source, Step))
        for step in (*self.reads, self.unless):
            if isinstance(step, Step):
                yield step, not self.names & step.names
        if self.over:
            yield self.over, False


def random_steps(chance, count, sources=(), noise=0.0):
    """Make `count` steps. `chance` is a `random.Random`, and `sources` are the user's files."""
    steps = []
    for number in range(count):
        step = Step(number, digits=chance.choice([1, 32, 32]), salt=chance.randrange(3))
        scattered = [each for each in steps if each.over or each.kind not in ("file", "nothing")]
        if scattered and chance.random() < 0.5:
            step.over = chance.choice(scattered)
            step.is_by_directory = step.has_glob and chance.random() < 0.3
            step.reads_item = step.has_glob and chance.random() < 0.8
        else:
            kinds = ["split", "split", "maybe", "lines", "sheet", "nothing"]
            step.kind = chance.choice(kinds + ["file"] * (8 if scattered else 3))
            step.is_wide = step.kind in ("split", "maybe") or chance.random() < 0.7
        files = [*sources, *(each for each in steps if each.kind == "file")]
        if step.kind != "nothing":
            chosen = chance.sample(files, min(len(files), chance.choice([0, 1, 1, 2])))
            siblings = [each for each in steps if each.over and each.root is step.root]
            if siblings and not {*siblings} & {*chosen} and chance.random() < 0.5:
                chosen.append(chance.choice(siblings))
            step.inputs = [_random_input(chance, step, each, files) for each in chosen]
            step.is_temp = chance.random() < 0.3
        readable = [each for each in steps if _can_pair(step, each)]
        step.reads = chance.sample(readable, min(len(readable), chance.choice([0, 0, 1, 2])))
        step.is_sized, step.is_noisy = chance.random() < 0.3, chance.random() < noise
        if chance.random() < 0.3:
            own = [*SAMPLES] * step.is_wide + ["1", "2"] * bool(step.over)
            step.unless = chance.choice([*own, *readable] * 3 + ["*"] * bool(steps) or [None])
        steps.append(step)
    return steps


def _can_pair(step, other):
    """Two scatters over different files have no `{path}` or `{part}` in common."""
    return not (step.names & other.names) - {"s"} or step.over is other.over


def _random_input(chance, step, source, files):
    if isinstance(source, str):
        return Input(source)
    if source.is_wide and (not step.is_wide or chance.random() < 0.2):
        return Input(source, is_gather=True, is_optional=chance.random() < 0.3)
    others = [
        each
        for each in files
        if each is not source and (isinstance(each, str) or step.is_wide or not each.is_wide)
    ]
    if others and chance.random() < 0.3:
        return Input(source, otherwise=chance.choice(others))
    return Input(source, is_optional=chance.random() < 0.2)


def _path(step, source, is_gather, sample, part):
    """Give the path or the pattern by which a job of `step` names a source."""
    if isinstance(source, str):
        return source
    if is_gather:
        return source.output("*", "*")
    is_same_part = step.over and source.root is step.root and source.has_every_part
    return source.output(sample if source.is_wide else WHOLE, part if is_same_part else "*")


def written(steps, prefix="s", script="work"):
    """Give the `steps` of a workflow. `script` is the path of a file that holds `WORK`."""
    return {f"{prefix}{step.number}": _keys(step, prefix, script) for step in steps}


def _keys(step, prefix, script):
    sample = "{path.parent.name}" if step.is_by_directory else "{s}" if step.is_wide else WHOLE
    part = "{path.name}" if step.has_glob else "{part}"
    each = {"values": {"s": [*SAMPLES]}} if "s" in step.names else {}
    if step.has_glob:
        each["glob"] = f"o/{step.over.number}/{'*' if step.is_by_directory else '{s}'}/*"
    elif step.over:
        each[step.over.kind] = _path(step, step.over, False, sample, None)
        each |= {"where": 'keep == "1"'} if step.over.kind == "sheet" else {}
        part = "{line}" if step.over.kind == "lines" else part

    def total(other):
        value = f"int(returns.{prefix}{other.number}.n)"
        return value if other.names <= step.names else f"sum({value})"

    inputs = ["{path}"] if step.reads_item else []
    for source, is_gather, is_optional, otherwise in step.inputs:
        paths = [_path(step, s, is_gather, sample, part) for s in (source, otherwise) if s]
        inputs.append(
            {"first_of": paths} if otherwise else {"path": paths[0], "optional": is_optional}
        )
    output = step.output(sample, part)
    words = [step.kind, step.salt, step.digits, output, sample, int(step.is_noisy)]
    words.append("{memory_mb}" if step.is_sized else 0)
    words += [f"{{returns.{prefix}{other.number}.n}}" for other in step.reads]
    keys = {"run": ["bash", script, *map(str, words), "--", *(["{inputs}"] if inputs else [])]}
    keys |= {"each": each} if each else {}
    keys |= {"inputs": inputs} if inputs else {}
    if step.kind != "nothing":
        keys["outputs"] = [{"path": output, "temp": step.is_temp, "optional": step.kind == "maybe"}]
    if step.is_sized:
        terms = " + ".join(["64 * min(attempt, 3)", *map(total, step.reads)])
        keys["memory"] = {"expr": f"({terms}) * M"}
    if isinstance(step.unless, Step):
        keys["when"] = f"{total(step.unless)} > 0"
    elif step.unless == "*":
        keys["when"] = "1 > 2"
    elif step.unless in ("1", "2") and step.has_glob:
        keys["when"] = f'"/{step.unless}." not in path + "."'
    elif step.unless and step.is_by_directory:
        keys["when"] = f'"/{step.unless}/" not in path'
    elif step.unless:
        keys["when"] = f'{(part if step.unless.isdigit() else sample)[1:-1]} != "{step.unless}"'
    return keys


class Job(NamedTuple):
    step: Step
    sample: str
    part: str | None

    @property
    def output(self):
        return self.step.output(self.sample, self.part)


class Run(NamedTuple):
    """What a job that is not omitted is given, and what it makes of that."""

    inputs: list[tuple[str, str]]
    returns: list[str]
    result: Result


def by_hand(steps, sources=(), is_set_aside=lambda job: False, noise=lambda job: ""):
    """Run the steps in order, and return the `Run` of each `Job`, or None if it is omitted."""
    files, runs = dict(sources), {}
    for step in steps:
        for job in list(_jobs(step, runs)):
            given = None if is_set_aside(job) else _given(job, files, runs)
            if given:
                inputs, returns = given
                words = step.kind, step.salt, step.digits, job.output, job.sample
                contents = [content for _, content in inputs]
                result = work(*words, returns, contents, noise(job) if step.is_noisy else "")
                files |= result.files
            runs[job] = given and Run(inputs, returns, result)
    return runs


def _jobs(step, runs):
    for sample in step.samples:
        if (over := step.over) is None:
            yield Job(step, sample, None)
        elif over.over:
            made = (job for job, run in runs.items() if run and job[:2] == (over, sample))
            yield from (Job(step, sample, job.part) for job in made)
        elif runs[maker := Job(over, sample if over.is_wide else WHOLE, None)]:
            yield from (Job(step, sample, p) for p in parts_of(over.kind, over.salt, maker.sample))


def _given(job, files, runs):
    """Return a job's inputs and the returns that it reads, or None if the job is omitted."""
    step, sample, part = job
    if step.unless in ("*", sample, part or "*"):
        return None
    if isinstance(step.unless, Step) and not sum(map(int, _returns(job, step.unless, runs))):
        return None
    paths = [f"o/{step.over.number}/{sample}/{part}"] if step.reads_item else []
    for source, is_gather, is_optional, otherwise in step.inputs:
        choices = [_path(step, s, is_gather, sample, part) for s in (source, otherwise) if s]
        found = (sorted(path for path in files if _matches(each, path)) for each in choices)
        if not (first := next(filter(None, found), [])) and not is_optional:
            return None
        paths += first
    returns = [_returns(job, other, runs) for other in step.reads]
    if not all(returns):
        return None
    return [(path, files[path]) for path in paths], [value for each in returns for value in each]


def _matches(pattern, path):
    wanted, names = pattern.split("/"), path.split("/")
    return len(wanted) == len(names) and all(
        each in ("*", name) for each, name in zip(wanted, names, strict=True)
    )


def _returns(job, other, runs):
    common = job.step.names & other.names
    return [
        run.result.returned
        for each, run in runs.items()
        if run
        and each.step is other
        and (each.sample == job.sample or not common & {"s", "path"})
        and (each.part == job.part or not common - {"s"})
    ]

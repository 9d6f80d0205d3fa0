import pytest

pytestmark = pytest.mark.one_ledger


def test_every_problem_is_reported_together_with_its_line(sf):
    sf.write("s.csv", "name,reads\na,here\n\nb,absent\n")
    sf.write("here", "")
    text = """
        params:
          n: {type: int, default: 0, min: 1}
        steps:
          typo: {run: "true", retrys: 2}
          types: {run: "true", memory: lots, inputs: [[a]]}
          ping: {inputs: [pong], outputs: [ping], run: "true"}
          pong: {inputs: [ping], outputs: [pong], run: "true"}
          twice: {each: {range: 1-3}, outputs: [same], run: "true"}
          reads: {each: {sheet: s.csv}, inputs: ["{reads}"], run: "echo {nmae}"}
          leaves: {outputs: [a/../../x], run: "true"}
          later: {after: pnig, inputs: ["no/*"], run: "true"}
    """
    lines = sf.flow(text, code=2).err.splitlines()
    for line, words in [
        (2, "less than the minimum"),
        (4, 'Did you mean "retries"?'),
        (5, '"lots"'),
        (5, "not a list"),
        (6, "ping -> pong -> ping"),
        (8, 'twice/1 and twice/2 both output "same"'),
        (9, '"absent", which no step makes and which does not exist. It comes from s.csv, row 4.'),
        (9, "Did you mean {name}?"),
        (10, "is outside the project directory"),
        (11, 'Did you mean "ping"?'),
        (11, "matches no file"),
    ]:
        assert any(each.startswith(f"w.yaml:{line}: ") and words in each for each in lines), lines
    assert (lines[0], lines[-1].strip()) == ("surefoot: 11 problems:", "Nothing was submitted.")
    assert not sf.client.server().running


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 99))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BOMB, "aliases expand to more than 1,000,000"),
        ("steps: " + "[" * 100_000, "nested more than 32 levels deep"),
        ("steps: &a {x: *a}", "alias"),
        ("", 'has no "steps"'),
        ("steps:\n\ta: 1", "w.yaml:2: not valid YAML"),
        ("steps:\n  a: {run: x}\n  a: {run: y}", 'w.yaml:3: "a" is also set on line 2'),
        ("steps:\n  a:\n    run: x\n    inputs: [{path}]", "w.yaml:4"),
        ("steps: {a: {run: x, outputs: [/tmp/x]}}", "is an absolute path"),
        ("steps: {a: {run: x, inputs: [../x]}}", "is outside the project directory"),
        (
            "steps: {a: {run: x, outputs: ['{v}'], each: {values: {v: [../x]}}}}",
            "is outside the project directory",
        ),
        ("steps: {a: {run: x, outputs: ['{nope}']}}", "{nope} is not defined"),
        ("steps: {a: {run: x, outputs: ['*.txt']}}", "declare a directory"),
        ("steps: {a: {run: x, outputs: [d/]}, b: {run: x, outputs: [d/x]}}", "overlaps"),
        ("steps: {a: {run: x, inputs: [o], outputs: [o]}}", "cannot read its own output"),
        ("steps: {a: {run: x, after_each: a}}", "Did you mean after_previous?"),
        ("steps: {a: {run: x}, b: {run: x, after_each: a/1}}", 'but "a/1" is a job'),
        ("steps: {g.a: {run: x}, g.b: {run: x}, c: {run: x, after: g/1}}", "is a group of steps"),
        ("steps: {a: {run: x}, b: {run: x, after: a/2}}", 'has no job "2"'),
        ("steps: {a: {run: x, each: {range: 1-99999999}, outputs: ['{i}']}}", "the limit is"),
        ("params: {p: {choices: [a]}}\nsteps: {a: {run: x}}", "Set it with -p p=VALUE"),
        ("groups: {b: {max_failures: 1}}\nsteps: {a: {run: x}}", 'no step is in the group "b"'),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_workflow_is_refused_with_its_cause(sf, text, message):
    assert message in sf.flow(text, code=2).err


PARAMS = """
    params:
      threads: {type: int, default: 1, max: 2, help: For the aligner}
      mode: {choices: [fast, exact], default: fast}
      data: {type: file}
    steps:
      a: {cpus: "{threads}", outputs: [o], run: "echo {mode} {cpus} $(cat {data}) > o"}
"""


def test_parameters_are_checked_described_and_used(sf):
    sf.write("sub/data", "first")
    bad = sf.flow(PARAMS, "-p", "threads=3", "-p", "mode=fats", "-p", "dta=x", code=2).err
    for words in (
        "more than the maximum",
        'Did you mean "fast"',
        'Did you mean "data"',
        "no default",
    ):
        assert words in bad
    assert "For the aligner [default: 1; max: 2]" in sf.flow(PARAMS, "--help").out
    for text in ("first", "second"):
        sf.write("sub/data", text)
        sf("run", "../w.yaml", "-p", "data=data", "-p", "threads=2", cwd=sf.work / "sub")
        assert sf.words("o") == ["fast", "2", text]

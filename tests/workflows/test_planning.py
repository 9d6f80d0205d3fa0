"""What the planner makes of sheets, lists and mistakes. These tests need no server."""

import textwrap

import pytest

from surefoot.client.planning.planner import plan
from surefoot.errors import BadInput
from surefoot.spec.located_tree import Problems
from surefoot.spec.workflow.reader import read_workflow
from surefoot.spec.yaml_file import load_yaml
from surefoot.storage.local.digests import Digests

SHEET = """\
patient,sample,status,lane,fq1,fq2
p1,t1,tumour,1,t1_1.fq,t1_1b.fq
p1,t1,tumour,2,t1_2.fq,
p1,n1,normal,1,n 1.fq,
p2,t2,tumour,1,t2.fq,
p2,n2,normal,1,n2.fq,
"""


@pytest.fixture
def planned(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "s.csv").write_text(SHEET)
    for name in ("t1_1.fq", "t1_1b.fq", "t1_2.fq", "n 1.fq", "t2.fq", "n2.fq"):
        (tmp_path / name).write_text(name)

    def planned(steps, top="", **files):
        for name, text in files.items():
            (tmp_path / name.replace("_", ".")).write_text(text)
        body = textwrap.indent(textwrap.dedent(steps).strip("\n"), "  ")
        (tmp_path / "w.yaml").write_text(f"steps:\n{body}\n{top}")
        problems = Problems()
        workflow = read_workflow(load_yaml("w.yaml"), str(tmp_path), "w", {}, {}, problems)
        return plan(workflow, (), problems, Digests(str(tmp_path / ".digests")))[0]

    return planned


def commands(step):
    return [step.command.shown(step.jobs.named(at)) for at in step.positions]


def inputs(step, position):
    return [text for _, text in step.jobs.files.wanted(step.jobs.named(position), None)]


def test_where_by_and_join_give_pairs_with_lists(planned):
    (step,) = planned("""
        s:
          each:
            sheet: s.csv
            where: status == "tumour"
            by: sample
            join: {normal: {where: status == "normal", on: patient}}
          inputs: ["{fq1}", {path: "{fq2}", optional: true}, "{normal.fq1}"]
          run: call {sample} {normal.sample} {lane:each=-L} {lane:02d} {normal.fq1.stem}
    """)
    assert commands(step) == ["call t1 n1 -L 1 -L 2 01 02 'n 1'", "call t2 n2 -L 1 01 n2"]
    assert inputs(step, 0) == ["t1_1.fq", "t1_2.fq", "t1_1b.fq", "n 1.fq"]


def test_lists_of_the_same_rows_go_together_and_a_list_parameter_is_crossed(planned):
    (step,) = planned(
        """
        s:
          each: {sheet: s.csv, by: sample, where: sample == "t1"}
          outputs: ["{tools}/{lane}-{fq1.stem}"]
          run: x {tools}
        """,
        "params: {tools: [a, b]}",
    )
    assert [each.path for _, each in step.declared] == [
        "a/1-t1_1",
        "a/2-t1_2",
        "b/1-t1_1",
        "b/2-t1_2",
    ]


def test_a_blank_optional_input_is_no_file_and_not_its_directory(planned):
    (step,) = planned(
        's: {each: {sheet: s.csv}, inputs: [{path: "./{fq2}", optional: true}], run: x}'
    )
    assert [inputs(step, at) for at in (0, 1)] == [["t1_1b.fq"], []]


def test_a_join_may_be_optional_and_read_another_sheet(planned):
    (step,) = planned(
        """
        s:
          each:
            rows: [{id: p1}, {id: p3, note: new}]
            join: {clinic: {sheet: c.tsv, on: {id: person}, optional: true}}
          run: x {id} {note} {clinic.age:each=--age}
        """,
        c_tsv="person\tage\np1\t50\n",
    )
    assert commands(step) == ["x p1 '' --age 50", "x p3 new"]


def test_a_larger_sample_keeps_the_values_of_a_smaller_one(planned):
    step = """
        s:
          each: {sample: {n: %d, seed: %d, uniform: {x: [0, 1]}, log_uniform: {lr: [1e-5, 0.1]}}}
          run: '{x} {lr}'
    """
    few, many, other = (commands(planned(step % each)[0]) for each in ((3, 1), (400, 1), (3, 2)))
    assert few == many[:3] != other
    rates = [float(each.split()[1]) for each in many]
    assert min(rates) >= 1e-5 and max(rates) <= 0.1
    assert 150 < sum(rate < 1e-3 for rate in rates) < 250


def test_a_column_named_cpus_can_give_the_cpus(planned):
    (step,) = planned("s: {each: {rows: [{cpus: 2}]}, cpus: '{cpus}', run: 'x {cpus}'}")
    assert step.jobs.values(0) == {"sheet.cpus": "2"}


@pytest.mark.parametrize("step", ["when: not skip_trm", "each: {sheet: s.csv, where: skip_trm}"])
def test_a_misspelled_parameter_in_an_expression_gets_a_suggestion(planned, step):
    with pytest.raises(BadInput, match='Did you mean "skip_trim"'):
        planned(f"s: {{{step}, run: x}}", "params: {skip_trim: {type: bool, default: false}}")


SAMPLES = "each: {sheet: s.csv}, run: x"


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (f"s: {{{SAMPLES}, when: 'lane >'}}", r"w.yaml:2: when of step \"s\": .*not a valid expr"),
        (
            f"s: {{{SAMPLES}, when: statos == 'x'}}",
            r'w.yaml:2: .*"statos" is not defined.*"status"',
        ),
        (f"s: {{{SAMPLES}, when: lane == 1}}", r"w.yaml:2: .*Convert the text.*s.csv, row 2"),
        (f"s: {{{SAMPLES}, when: attempt > 1}}", "a condition cannot use attempt"),
        (
            f"s: {{{SAMPLES}, cpus: '{{sample}}'}}",
            r"w.yaml:2: .*not a number of CPUs.*s.csv, row 2",
        ),
        (f"s: {{{SAMPLES}, memory: {{expr: 4 * attempt}}}}", "gives 4 bytes. Multiply it"),
        (f"s: {{{SAMPLES}, cpus: '{{threads}}'}}", r"\{threads\} is not defined"),
        (f"s: {{{SAMPLES}, retries: '{{lane}}'}}", "can use only parameters"),
        ("s: {each: {sheet: s.csv, where: int(sample) > 1}, run: x}", r"w.yaml:2: .*s.csv, row 2"),
        ("s: {each: {range: 1-2, where: 'true'}, run: x}", "use when"),
        (
            "s: {each: {sheet: s.csv, join: {n: {on: patient, where: sample > 't'}}}, run: x}",
            r"w.yaml:2: .*s.csv, row 2: the join n finds 2 rows .*\(2, 3\)",
        ),
        (
            "s: {each: {sheet: s.csv, join: {n: {on: patient, where: sample == 'n1'}}}, run: x}",
            r's.csv, row 5: the join n finds no row of s.csv whose patient is "p2"',
        ),
        (
            "s: {each: {sheet: s.csv, join: {n: {on: fq1}}}, run: '{n.sampel}'}",
            'has no column "sampel"',
        ),
        (
            f"s: {{{SAMPLES}, inputs: [{{path: '{{status}}', optional: true}}]}}",
            r'needs "tumour", which no step makes.*row 2',
        ),
        (f"s: {{{SAMPLES}, inputs: [{{first_of: ['a/{{lane}}', b]}}]}}", 'needs one of "a/1", "b"'),
        ("s: {inputs: {first_of: [a, b]}, run: x}", "give it a name or put it in a list"),
        ("s: {inputs: [{path: s.csv, temp: true}], run: x}", "temp applies only to outputs"),
        ("s: {inputs: [{path: s.csv, publish: false}], run: x}", "publish applies only to outputs"),
        ("a: {run: x}\ns: {run: '{returns.b.n}'}", r'w.yaml:3: .*names no step "b"'),
        ("a: {run: x}\ns: {when: returns.a, run: x}", "must name a step and a value"),
        ("a: {run: '{returns.s.n}'}\ns: {run: '{returns.a.n}'}", "dependency cycle"),
        ("a: {run: x}\ns: {outputs: ['{returns.a.n}'], run: x}", r"\{returns\} is not defined"),
        (
            "a: {each: {sheet: s.csv, where: lane == '1'}, run: x}\n"
            "s: {each: {sheet: s.csv}, run: '{returns.a.n}'}",
            r's/2 reads the returns of "a", which has no job with the same .*s.csv, row 3',
        ),
        ("m: {use: none.yaml}", r"w.yaml:2: .*cannot read none.yaml"),
        ("m: {use: loop.yaml}", r"loop.yaml:1: .*cycle: w.yaml -> loop.yaml -> w.yaml"),
        ("m: {use: m.yaml}", r'w.yaml:2: step "m", parameter "n": a value is required.*m.yaml:1'),
        ("m: {use: m.yaml, with: {n: x}}", r'w.yaml:2: .*"x" is not a whole number'),
        ("m: {use: m.yaml, with: {n: 1, o: 2}}", 'the module has no parameter "o"'),
        ("m: {use: m.yaml, with: {n: 1}}\nm.s: {run: x}", 'is named "m.s" too'),
        ("m: {use: m.yaml, with: {n: 1}, run: x}", '"run" is not a key of step "m"'),
    ],
)
def test_a_mistake_is_reported_with_its_place_before_anything_runs(planned, steps, message):
    module = "params: {n: {type: int}}\nsteps: {s: {run: 'x {n}'}}"
    with pytest.raises(BadInput, match=message):
        planned(steps, m_yaml=module, loop_yaml="steps: {back: {use: w.yaml}}")

"""Workflows that look right, and would give a wrong result if they were taken literally."""

import pytest

SCATTER = """
    steps:
      split: {outputs: [parts/], run: touch parts/a}
      copy:
        each: {glob: "parts/*"}
        inputs: ["{path}"]
        outputs: ["OUT"]
        run: cp {inputs} {outputs}
      join:
        inputs: [{path: "*.fa", optional: true}]
        outputs: [all.txt]
        run: cat /dev/null {inputs} > all.txt
"""


def test_a_dynamic_step_hides_the_users_files_only_if_it_may_make_such_files(sf):
    sf.write("a.fa", "ACGT")
    sf.flow(SCATTER.replace("OUT", "copies/{path.name}"))
    assert sf.read("all.txt") == "ACGT"
    said = sf.flow(SCATTER.replace("OUT", "{path.name}"), "--dry-run").err
    assert 'and not from files on disk such as "a.fa"' in said


def test_a_list_in_a_longer_word_is_joined_in_quotes_and_refused_without_them(sf):
    sf.write("s.csv", "sample,lane\na,1\nb,2\nb,3 x\n")
    text = "steps:\n  a:\n    each: {sheet: s.csv, by: sample}\n    run: printf '[%s]' "
    sf.flow(text + """{lane} "{lane}" "l={lane}" -l='{lane}';echo""")
    assert sf("logs", "1/a/2").out == "[2][3 x][2][3 x][l=2 3 x][-l=2 3 x]\n"
    said = sf.flow(text + "lanes/{lane}.bam", code=None)
    assert said.code and "{lane} is a list of 2 words, but it is part of one word" in said.err


def test_a_returned_count_of_a_directory_leaves_out_an_omitted_jobs_old_output(sf):
    text = """
        params: {both: {type: bool, default: true}}
        steps:
          a: {when: both, outputs: [out/a], run: touch out/a}
          b: {outputs: [out/b], run: touch out/b}
          count: {inputs: [out/], run: 'echo n=$(ls out | wc -l) >> "$SUREFOOT_RETURN"'}
          report: {outputs: [report], run: "echo {returns.count.n} > report"}
    """
    for both, count in (("true", "2\n"), ("false", "1\n")):
        sf.flow(text, "-p", f"both={both}")
        assert sf.read("report") == count


@pytest.mark.one_ledger
@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("when: ! skip", 'w.yaml:7: YAML reads "!" as a tag'),
        ("when: !skip", "write not in place of !"),
        ('when: mode == "fsat"', 'mode is never "fsat". Did you mean "fast"?'),
        ('when: mode in ["fast", "depe"]', 'mode is never "depe"'),
        ("when: mode == \u201cfast\u201d", "Write a straight quote"),
        ("memory: {expr: 2G}", "Write 2*G in place of 2G."),
        ("where: skip", "Put it under each."),
        ('each: {sheet: s.csv, where: n in ["a", "b"]}', "put an expression in single quotes"),
        (r'version: "C:\Users"', "Use single quotes."),
        ("each: {sheet: s.csv, join: {o: {where: n == '0', on: n}}}", "2 more rows: 3, 4."),
    ],
)
def test_a_mistake_is_named(sf, keys, message):
    sf.write("s.csv", "n\n1\n2\n3\n")
    params = "skip: {type: bool, default: true}\n  mode: {default: fast, choices: [fast, deep]}"
    text = f"params:\n  {params}\nsteps:\n  a:\n    run: 'true'\n    {keys}\n"
    assert message in sf.flow(text, "--dry-run", code=2).err

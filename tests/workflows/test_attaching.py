"""A submission attaches to a live batch only if it would do the same work."""

import os

import pytest

from surefoot.spec.inherited_variables import names_read
from tests.support.harness import gate

pytestmark = pytest.mark.one_ledger
SECOND_LOGIN = {
    "SSH_CONNECTION": "10.0.0.1 50022 10.0.0.2 22",
    "SSH_TTY": "/dev/pts/9",
    "SSH_AUTH_SOCK": "/tmp/ssh-x/agent.1",
    "XDG_SESSION_ID": "77",
    "TMUX_PANE": "%4",
    "TERM": "screen",
    "SHLVL": "9",
    "OLDPWD": "/var",
}


def submit(sf, *flags, code=0, **variables):
    return sf("run", "w.yaml", "--detach", *flags, env=sf.env | variables, code=code)


@pytest.mark.new_python  # Sameness must not depend on a hash seed either.
@pytest.mark.slow
def test_each_seed_runs_even_if_only_a_script_reads_it(sf):
    sf.write("seed.sh", f"{gate()}; echo $SEED >> seeds")
    sf.write("w.yaml", "steps: {a: {run: sh seed.sh}}")
    batches = [submit(sf, SEED=seed).out.strip() for seed in "123"]
    repeated_path = f"{sf.env['PATH']}:{sf.env['PATH']}"
    assert submit(sf, SEED="2", PATH=repeated_path, **SECOND_LOGIN).out == "2\n"
    sf.touch()
    for batch in batches:
        sf("wait", batch)
    assert sorted(sf.words("seeds")) == ["1", "2", "3"]


@pytest.mark.parametrize(
    ("steps", "flags"),
    [
        ("a: {outputs: [o], run: sh make.sh}, b: {inputs: [o], run: sh report.sh}", ()),
        ("a: {outputs: [o], cache: false, run: sh make.sh}", ()),
        ("a: {outputs: [o], run: sh make.sh}", ("--no-cache",)),
        ("a: {outputs: [o], run: 'sh make.sh $SEED'}", ()),
    ],
)
def test_another_seed_for_the_same_outputs_is_refused_and_the_variable_is_named(sf, steps, flags):
    sf.write("w.yaml", f"defaults: {{pool: absent}}\nsteps: {{{steps}}}")
    submit(sf, *flags, SEED="1")
    assert submit(sf, *flags, SEED="1", **SECOND_LOGIN).out == "1\n"
    refusal = submit(sf, *flags, SEED="secret", **SECOND_LOGIN, code=2).err
    assert 'environment differs in "SEED".' in refusal
    assert "surefoot wait 1" in refusal and "secret" not in refusal


@pytest.mark.new_python
def test_cached_work_attaches_whatever_else_is_in_the_environment_and_after_a_touch(sf):
    data = sf.write("data", "x")
    sf.write("w.yaml", "steps: {a: {pool: absent, inputs: [data], outputs: [o], run: cp data o}}")
    submit(sf)
    os.utime(data, (1e9, 1e9))
    assert submit(sf, UNRELATED="1").out == "1\n"
    data.write_text("y")
    assert "--after 1" in submit(sf, code=2).err


def test_a_cached_step_that_reads_an_inherited_variable_gets_a_warning(sf):
    sf.env |= {"SEED": "1", "TMPDIR": "/tmp", "USER": "ada"}
    script = "for x in $HOME $PATH $TMPDIR $USER $PWD $SUREFOOT_HOME; do echo $x $SEED; done > o"

    def said(*flags):
        return sf("run", "--dry-run", *flags, "--shell", script).err

    assert said("--output", "o").count("inherited variable") == 1
    assert "variable SEED, which is not in its cache key" in said("--output", "o")
    assert "inherited variable" not in said("--output", "o", "--env", "SEED") + said()


@pytest.mark.parametrize(
    "command",
    [
        'run "${SEED:-1}"',
        "echo $((SEED + 1))",
        "python -c 'print(os.environ[\"SEED\"])'",
        "python -c 'print(os.environ.get(\"SEED\"))'",
        "Rscript -e 'Sys.getenv(\"SEED\")'",
        "perl -e 'print $ENV{SEED}'",
    ],
)
def test_the_usual_ways_to_read_a_variable_are_seen(command):
    assert "SEED" in names_read([command])
    assert "SEED" not in names_read([command.replace("SEED", "SEEDS"), "echo SEED"])

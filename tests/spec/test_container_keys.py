"""Image names, mounts and entrypoints mean one thing, or are refused with the cause."""

import pytest
from msgspec.structs import replace

from surefoot.client.member_values import check_stays_inside
from surefoot.errors import BadInput
from surefoot.spec import images
from surefoot.spec.batch import StepSpec
from surefoot.spec.batch_checks import check_command
from surefoot.spec.containers import StepMount, parse_entrypoint, parse_mount
from surefoot.spec.located_tree import Place, Problems, from_python
from surefoot.spec.workflow.reader import declared_params, read_workflow


@pytest.mark.parametrize(
    ("written", "full"),
    [
        ("debian", "docker.io/library/debian:latest"),
        ("docker://lab/tools:1.2", "docker.io/lab/tools:1.2"),
        ("index.docker.io/debian:12", "docker.io/library/debian:12"),
        ("localhost/tools", "localhost/tools:latest"),
        ("host:5000/a/b:1@sha256:3f", "host:5000/a/b@sha256:3f"),
    ],
)
def test_a_name_is_completed_as_docker_would(written, full):
    assert str(images.full_name(written)) == full


@pytest.mark.parametrize(
    ("written", "mount"),
    [
        ("/data/", StepMount("/data", "/data")),
        ("//data/a/..:rw", StepMount("/data", "/data", True)),
        ("refs:/in:ro", StepMount("/project/refs", "/in")),
        ("/scratch:/work:rw", StepMount("/scratch", "/work", True)),
    ],
)
def test_a_mount_has_absolute_paths_and_is_read_only_by_default(written, mount):
    assert parse_mount(written, "/project") == mount


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("", "not a valid mount"),
        ("/a:/b:/c", "not a valid mount"),
        ("/a:RW", "must be ro, rw, or an absolute path"),
        ("/a:/b/..", "would hide the whole image"),
        ("/a\nb", "not printable"),
    ],
)
def test_a_bad_mount_is_refused(written, cause):
    with pytest.raises(BadInput, match=cause):
        parse_mount(written, "/project")


def test_an_entrypoint_is_a_switch_or_words():
    texts = ("true", "false", "", "run -n 'a b'")
    assert list(map(parse_entrypoint, texts)) == [True, False, False, ("run", "-n", "a b")]
    with pytest.raises(BadInput, match="inside quotes"):
        parse_entrypoint("run 'a")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"mounts": (StepMount("/nfs/../etc", "/in"),)}, 'must be absolute, with no ".."'),
        ({"mounts": (StepMount("/a", "/in"), StepMount("/b", "/in"))}, '2 mounts are at "/in"'),
        ({"image": None, "shm_size": 1}, "shm_size applies only to a container"),
        ({"entrypoint": ("a\0",)}, "NUL byte"),
    ],
)
def test_the_server_checks_a_step_that_no_client_has_checked(fields, cause):
    with pytest.raises(BadInput, match=cause):
        check_command(replace(StepSpec(name="a", run="true", image="debian"), **fields))


def steps_of(workflow, **given):
    problems = Problems()
    read = read_workflow(from_python(workflow, Place("test")), "/project", "t", given, {}, problems)
    problems.raise_any()
    return [step.spec for step in read.steps]


def test_defaults_apply_only_to_the_steps_that_have_an_image():
    steps = {"inside": {"run": "true", "image": "debian"}, "plain": {"run": "true"}}
    inside, plain = steps_of({"defaults": {"mounts": "/data", "entrypoint": True}, "steps": steps})
    assert (inside.container_keys, plain.container_keys) == (["mounts", "entrypoint"], [])


def test_a_members_parameter_cannot_move_a_mount_or_make_it_writable():
    step = {"run": "true", "image": "debian", "mounts": ["data/{set}:/in"]}
    workflow = {"params": {"set": "one"}, "steps": {"a": step}}
    assert steps_of(workflow)[0].mounts == (StepMount("/project/data/one", "/in"),)
    document = from_python(workflow, Place("test"))
    with pytest.raises(BadInput, match="outside the workflow's directory"):
        check_stays_inside(document, declared_params(document, Problems()), {"set": ".."})
    step["mounts"] = ["data/{set}"]
    with pytest.raises(BadInput, match="whose value has a colon"):
        steps_of(workflow, set="one:rw")

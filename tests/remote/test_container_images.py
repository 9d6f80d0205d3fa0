"""Every node runs the image that its batch looked up, with a runtime that works."""

import pytest

from tests.support import old_release
from tests.support.harness import until
from tests.support.runtimes import TAG

pytestmark = pytest.mark.own_ledger
COPY_VERSION = ("--output", "o", "--", "cp", "/version", "o")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "second", "as_index"),
    [
        ("apptainer", "apptainer", False),
        ("podman", "apptainer", True),
        ("apptainer", "docker", True),
    ],
)
def test_two_nodes_run_the_same_image_even_if_its_tag_moves(
    sf, cluster, runtimes, registry, docker_service, first, second, as_index
):
    image = registry.push("lab/tools:1", "one", as_index=as_index)
    cluster.serve(prefix=runtimes.prefix)

    def start(name, runtime):
        flags = ("--container-runtime", runtime, "--label", f"name={name}")
        own_cache = {"APPTAINER_CACHEDIR": str(sf.root / f"{name}.cache")}
        cluster.agent(name, *flags, env=own_cache, prefix=runtimes.prefix)

    start("ash", first)
    flow = f"""
        defaults: {{image: "{image}"}}
        steps:
          a: {{labels: name=ash, outputs: [a], run: cp /version a}}
          b: {{labels: name=birch, outputs: [b], run: cp /version b}}
    """
    batch = sf.flow(flow, "--detach").out.strip()
    sf.until_counts(batch, succeeded=1)
    registry.push("lab/tools:1", "two")
    start("birch", second)
    sf("wait", batch)
    assert (sf.read("a"), sf.read("b")) == ("one", "one")


@pytest.mark.slow
def test_a_result_is_cached_for_every_runtime_and_since_release_0_1(sf, registry, tmp_path):
    (tmp_path / "old").mkdir()
    old = old_release.using(sf, old_release.install(tmp_path / "old"))
    run = ("run", "--image", registry.push("lab/tools:1", "one"), *COPY_VERSION)
    assert old.json(*run)["cached"] == 0
    old("server", "stop")
    for runtime in ("podman", "singularity"):
        sf.configure(local=f"cpus: 2, container_runtime: {runtime}")
        assert sf.json(*run)["cached"] == 1
        assert sf("run", *run[1:3], "--env", "A=b", "--shell", "echo $A").out == "b\n"
        sf("server", "stop")


@pytest.mark.slow
def test_a_short_name_means_docker_hub_or_a_local_build(sf, runtimes, registry):
    registry.push("biocontainers/samtools:latest", "from the hub")
    registry.push("library/tiny:2", "official")
    runtimes.build("from elsewhere", "quay.io/biocontainers/samtools", None)
    expected = {
        "biocontainers/samtools": "from the hub",
        "tiny:2": "official",
        TAG.removeprefix("localhost/"): "first",
    }
    for name, version in expected.items():
        assert sf("run", "--image", name, "--", "cat", "/version").out == version


@pytest.mark.slow
@pytest.mark.parametrize("runtime", ["podman", "docker", "apptainer"])
def test_entrypoint_true_runs_the_images_own(sf, registry, docker_service, runtime):
    image = registry.push("lab/tools:1", "one", 'ENTRYPOINT ["/bin/env","FROM=the image"]')
    sf.env["SUREFOOT_CONTAINER_RUNTIME"] = runtime
    run = ("run", "--image", image, "--shell", "echo \"[$FROM]\" '$(x)'; exit 3")
    assert sf(*run, "--entrypoint", "true", code=None).out == "[the image] $(x)\n"
    assert sf.job().result.exit_code == 3
    assert sf(*run, code=None).out == "[] $(x)\n"
    deaf = registry.push("lab/deaf:1", "one", 'ENTRYPOINT ["/bin/sh","-c","echo started"]')
    err = sf("run", "--image", deaf, "--entrypoint", "true", "--", "false", code=1).err
    assert 'ignores the job\'s command: "echo started"' in err


def test_an_entrypoint_that_would_ignore_the_command_is_refused(sf, runtimes, inside):
    runtimes.build("one", "localhost/deaf", None, 'ENTRYPOINT ["/bin/sh","-c","echo started"]')
    err = sf("run", "--image", "deaf", "--entrypoint", "true", "--", "false", code=1).err
    assert "has an entrypoint that ignores the job's command" in err
    err = sf("run", "--image", TAG, "--entrypoint", "echo", "--shell", "false", code=1).err
    assert "the entrypoint exited without running the job's script" in err
    assert sf("run", "--image", TAG, "--entrypoint", "echo", "--", "a", "b").out == "a b\n"
    own = ("--entrypoint", "true", "--", "echo", "ran")
    assert sf("run", "--image", runtimes.sif, *own).out == "ran\n", "it has no runscript"


def test_a_runtime_that_does_not_work_is_passed_over(sf, inside):
    sf.configure(local="cpus: 2, container_runtime: 'docker,podman'")
    assert sf("run", "--image", TAG, "--", "cat", "/version").out == "first"
    found = [each for each in sf.json("doctor")["checks"] if each["check"] == "containers"]
    assert [each["state"] for each in found] == ["warning", "ok"]
    assert "start the Docker daemon, or set DOCKER_HOST" in found[0]["remedy"]


def test_docker_without_a_daemon_names_the_cause_and_works_once_it_has_one(sf, inside, request):
    sf.configure(local="cpus: 2, container_runtime: docker")
    err = sf("run", "--image", TAG, "--", "true", code=1).err
    assert "docker does not work: Cannot connect" in err and "set DOCKER_HOST" in err
    request.getfixturevalue("docker_service")
    sf("run", "--image", TAG, "--", "true")


def test_an_agent_whose_runtime_does_not_work_gets_no_job_and_why_says_so(
    sf, cluster, runtimes, inside
):
    cluster.serve(prefix=runtimes.prefix)
    cluster.agent("ash", "--container-runtime", "docker", prefix=runtimes.prefix)
    batch = sf.detach("--image", TAG, "--", "true")
    until(lambda: "docker does not work: Cannot connect" in sf("why", batch).out)
    cluster.agent("birch", prefix=runtimes.prefix)
    sf("wait", batch)
    assert len(sf.job(batch).attempts) == 1

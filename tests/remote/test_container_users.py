"""A job in a container may use the files that its node's user may use."""

import os

import pytest

from tests.support.rootless import LAB_GROUP, USER, run_rootless
from tests.support.runtimes import TAG
from tests.support.services import program

pytestmark = pytest.mark.own_ledger


@pytest.mark.parametrize("image", ["podman", "docker"], indirect=True)
def test_a_job_keeps_the_supplementary_groups(sf, image):
    sf.prefix = [*sf.prefix, "setpriv", "--groups", str(LAB_GROUP)]
    assert str(LAB_GROUP) in sf("run", "--image", image, "--", "id", "-G").out.split()


@pytest.mark.slow
def test_under_rootless_docker_a_job_can_write_its_outputs(runtimes, tmp_path):
    """The daemon is podman's rootless service, which maps users as rootless Docker does."""
    # Unlike Docker's daemon, that service does not say that it is rootless. It has no network here.
    docker = program("docker")
    (tmp_path / "docker").write_text(f"""#!/bin/sh
        case $1 in
          info) {docker} "$@" | sed 's/"SecurityOptions":./&"name=rootless",/' ;;
          run) shift; case "$*" in *--network=*) ;; *) set -- --network=none "$@" ;; esac
            exec {docker} run "$@" ;;
          *) exec {docker} "$@" ;;
        esac
    """)
    (tmp_path / "docker").chmod(0o755)
    script = f"""
        podman system service --time=0 $DOCKER_HOST &
        until docker info >/dev/null 2>&1; do kill -0 $!; sleep 0.1; done
        export SUREFOOT_CONTAINER_RUNTIME=docker PATH={tmp_path}:$PATH
        surefoot run --image {TAG} --output o -- touch o
        surefoot doctor || true
    """
    assert "rootless docker drops your" in run_rootless(runtimes, tmp_path, "runc", script)
    assert (tmp_path / "user/o").stat().st_uid == USER


@pytest.mark.slow
def test_under_rootless_podman_a_job_can_read_its_groups_files_and_has_a_memory_limit(
    runtimes, tmp_path
):
    (data := tmp_path / "lab-only").write_text("for the lab")
    os.chown(data, 0, LAB_GROUP)
    data.chmod(0o640)
    script = f"""
        surefoot run --image {TAG} --mount {data} -- cat {data}
        surefoot run --image {TAG} --memory 50M -- dd if=/dev/zero of=/dev/null bs=200M 2>&1 || true
    """
    printed = run_rootless(runtimes, tmp_path, "crun", script)
    assert printed.startswith("for the lab") and "out of memory" in printed

"""Fixtures that run a test's nodes under each container runtime."""

import subprocess

import pytest

from tests.support.harness import until
from tests.support.registry import Registry
from tests.support.runtimes import TAG
from tests.support.services import INSTALLED


@pytest.fixture
def inside(runtimes, sf):
    sf.env |= runtimes.env | {"PATH": f"{sf.env['PATH']}:{INSTALLED}"}
    sf.prefix = runtimes.prefix


@pytest.fixture
def registry(runtimes, sf, inside):
    service = Registry(runtimes, sf.root / "registry")
    sf.env |= service.env
    yield service
    service.close()


@pytest.fixture
def docker_service(runtimes, sf, inside):
    """Docker's own client talks to podman's service, which speaks the same API."""
    (socket := runtimes.folder / "d.sock").unlink(missing_ok=True)
    serve = ["podman", "system", "service", "--time=0", f"unix://{socket}"]
    with subprocess.Popen([*runtimes.prefix, *serve], env=sf.env, cwd=sf.root) as service:
        try:
            until(socket.exists)
            yield
        finally:
            service.terminate()


@pytest.fixture(params=["podman", "docker", "apptainer"])
def image(request, runtimes, sf, inside):
    sf.env["SUREFOOT_CONTAINER_RUNTIME"] = request.param
    if request.param == "docker":
        request.getfixturevalue("docker_service")
    yield str(runtimes.sif) if request.param == "apptainer" else TAG
    until(lambda: not runtimes.run("podman", "ps", "--all", "--quiet"), 30)

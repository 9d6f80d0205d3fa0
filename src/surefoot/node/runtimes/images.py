"""Pull container images to this node, and find each image's digest and shell."""

import base64
import json
import os
import re
import resource
import shutil
import subprocess
import threading
from collections.abc import Mapping
from hashlib import sha256
from typing import NamedTuple

from surefoot.node.config import AgentConfig
from surefoot.spec import images
from surefoot.spec.limits import MAX_PULL_SECONDS
from surefoot.spec.pools import Login
from surefoot.spec.text import printable, quoted, shortened, to_bytes
from surefoot.spec.units import format_seconds
from surefoot.storage.local.digests import Digests

_KEPT_FOR_BATCHES = 64


class BadImage(Exception):
    """An image cannot be pulled, read or started, or has changed since the batch looked it up."""

    def __init__(self, name: str, cause: str, has_changed: bool = False) -> None:
        super().__init__(f"the image {quoted(name, 200)} {cause}")
        self.has_changed = has_changed


class Image(NamedTuple):
    """A container image that is on this node, and the runtime that can run it."""

    runtime: str
    handle: str
    """The id or path to pass to the runtime. Unlike a tag, it always means the same image."""
    digest: str
    shell: str | None = None


class Images:
    """Finds and pulls images, and looks up each tag only once for each batch.

    The methods block, so call them from a worker thread.
    """

    def __init__(self, config: AgentConfig, digests: Digests) -> None:
        self._folder = os.path.join(config.directory, "images")
        self._digests = digests
        self._environment = config.environment | config.logins
        self._lock = threading.Lock()
        self._ready: dict[tuple[int, str, str | None], Image] = {}

    def ready(self, batch: int, name: str, digest: str | None) -> Image:
        key = batch, name, digest
        if image := self._ready.get(key):
            return image
        with self._lock:
            if key not in self._ready:
                image = self.find(name, digest)
                if digest and image.digest != digest:
                    digests = f"its digest was {digest[:12]}…, and is now {image.digest[:12]}…"
                    raise BadImage(
                        name, f"has changed since the batch looked it up: {digests}", True
                    )
                if len(self._ready) > _KEPT_FOR_BATCHES:
                    self._ready = {}
                self._ready[key] = image._replace(shell=self._shell_of(name, image))
            return self._ready[key]

    def find(self, name: str, wanted: str | None = None) -> Image:
        runtime = _runtime_for(name)
        if runtime is None:
            wanted_runtimes = " or ".join(images.runtimes_for(name))
            raise BadImage(name, f"needs {wanted_runtimes}, which this node does not have")
        if runtime == "apptainer":
            return self._find_file(name)
        plain = name.removeprefix("docker://")
        digest = (wanted and self._id_of(runtime, wanted)) or self._id_of(runtime, plain)
        if digest is None or (wanted and digest != wanted):
            pulled = self._run(runtime, "pull", "--quiet", plain)
            digest = self._id_of(runtime, plain)
            if digest is None:
                raise BadImage(name, f"could not be pulled: {_last_line(pulled)}")
        return Image(runtime, digest, digest)

    def _id_of(self, runtime: str, name: str) -> str | None:
        found = re.search(
            r"[0-9a-f]{64}",
            self._run(runtime, "image", "inspect", "--format", "{{.Id}}", name).stdout,
        )
        return found and found[0]

    def _find_file(self, name: str) -> Image:
        if images.is_file(name):
            try:
                return Image("apptainer", name, self._digests.of(to_bytes(name)).digest)
            except OSError as error:
                raise BadImage(name, f"cannot be read: {error.strerror}") from None
        path = os.path.join(self._folder, sha256(name.encode()).hexdigest() + ".sif")
        if not os.path.exists(path):
            os.makedirs(self._folder, exist_ok=True)
            draft = f"{path}.{os.urandom(4).hex()}"
            pulled = self._run(
                "apptainer", "--quiet", "pull", draft, name if "://" in name else f"docker://{name}"
            )
            if pulled.returncode:
                raise BadImage(name, f"could not be pulled: {_last_line(pulled)}")
            os.rename(draft, path)
        # Converting the same image twice gives different bytes. So use the digest of the source
        # image if the labels have it.
        labels = self._run("apptainer", "inspect", "--labels", path).stdout
        base = re.search(r"image\.base\.digest: sha256:([0-9a-f]{64})", labels)
        return Image(
            "apptainer", path, base[1] if base else self._digests.of(to_bytes(path)).digest
        )

    def _shell_of(self, name: str, image: Image) -> str | None:
        script = "command -v bash >/dev/null && echo bash || echo sh"
        if image.runtime == "apptainer":
            argv = [*apptainer_exec(), image.handle, "sh", "-c", script]
        else:
            argv = [
                *oci_run(image.runtime),
                "--network=none",
                "--entrypoint=sh",
                image.handle,
                "-c",
                script,
            ]
        done = self._run(*argv)
        if (said := done.stdout.split()[-1:]) in (["bash"], ["sh"]):
            return said[0]
        if done.returncode == 127 or (image.runtime == "apptainer" and '"sh"' in done.stderr):
            return None
        raise BadImage(name, f"cannot be started: {_last_line(done)}")

    def remove_container(self, name: str, container: str) -> None:
        runtime = _runtime_for(name)
        if runtime and runtime != "apptainer":
            at_once = ["--time=0"] if runtime == "podman" else []
            # Retry, because if a container's monitor was killed, podman's first try stops the
            # container and then fails.
            for _ in range(3):
                if self._run(runtime, "rm", "--force", *at_once, container).returncode == 0:
                    return

    def _run(self, *argv: str) -> subprocess.CompletedProcess[str]:
        try:
            return subprocess.run(
                argv,
                env=self._environment,
                cwd="/",
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=MAX_PULL_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return subprocess.CompletedProcess(
                argv, 1, "", f"{argv[0]} timed out after {format_seconds(MAX_PULL_SECONDS)}"
            )


def write_logins(registries: Mapping[str, Login], directory: str) -> dict[str, str]:
    """Write a pool's registry logins to a file, and return the variables that point to it.

    All three container runtimes read this file format, so no password is ever on a command line.
    """
    if not registries:
        return {}
    auths = {
        registry: {"auth": base64.b64encode(to_bytes(f"{e.username}:{e.password}")).decode()}
        for registry, e in registries.items()
    }
    os.mkdir(folder := os.path.join(directory, "logins"), 0o700)
    with open(path := os.path.join(folder, "config.json"), "w") as file:
        json.dump({"auths": auths}, file)
    return {"REGISTRY_AUTH_FILE": path, "APPTAINER_AUTH_FILE": path, "DOCKER_CONFIG": folder}


def _runtime_for(name: str) -> str | None:
    return next((each for each in images.runtimes_for(name) if shutil.which(each)), None)


def oci_run(runtime: str) -> list[str]:
    """Return the start of a `podman run` or `docker run` command.

    The container gets the same resource limits as a plain job, because the runtime's default limits
    may be higher than it is allowed to set.
    """
    with open("/proc/sys/kernel/pid_max") as file:
        most = int(file.read())  # podman lowers its own limit to this.
    processes = (
        each if 0 <= each < most else most for each in resource.getrlimit(resource.RLIMIT_NPROC)
    )
    limits = (
        "--ulimit=nofile={}:{}".format(*resource.getrlimit(resource.RLIMIT_NOFILE)),
        "--ulimit=nproc={}:{}".format(*processes),
    )
    return [runtime, "run", "--rm", "--pull=never", "--log-driver=none", *limits]


def apptainer_exec() -> list[str]:
    # For root, use a user namespace. It needs no loop devices, which may not be available.
    own = ["--userns"] if os.geteuid() == 0 else []
    return ["apptainer", "--silent", "exec", *own, "--containall", "--no-init", "--no-eval"]


def _last_line(done: subprocess.CompletedProcess[str]) -> str:
    lines = done.stderr.strip().splitlines() or [
        f"{done.args[0]} exited with code {done.returncode}"
    ]
    return shortened(printable(lines[-1]), 400)

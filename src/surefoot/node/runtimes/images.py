"""Get a batch's container images ready on this node, with the runtime that suits each."""

import base64
import json
import os
import subprocess
import threading
from collections.abc import Mapping
from functools import partial

from surefoot.node.config import AgentConfig
from surefoot.node.container_programs import HOW_TO_CHOOSE, Programs, is_apptainer, last_line
from surefoot.node.runtimes.entrypoints import PRINT_SCRIPT, script_in, usable_entrypoint
from surefoot.node.runtimes.flags import apptainer_exec, oci_run
from surefoot.node.runtimes.image_stores import BadImage, Image, OciStore, SifStore, Wanted
from surefoot.spec import images
from surefoot.spec.pools import Login
from surefoot.spec.text import to_bytes
from surefoot.storage.local.account_processes import login_variables
from surefoot.storage.local.digests import Digests

__all__ = ["BadImage", "Image", "Images", "Wanted", "write_logins"]

_KEPT_FOR_BATCHES = 64
_CACHE_VARIABLES = ("APPTAINER_CACHEDIR", "SINGULARITY_CACHEDIR")


class Images:
    """Finds and pulls images, and looks up each tag only once for each batch.

    The methods block, so call them from a worker thread.
    """

    def __init__(
        self, config: AgentConfig, digests: Digests, account_directory: str | None = None
    ) -> None:
        """With `account_directory`, the images belong to the account that this thread acts as."""
        self._config = config
        self._digests = digests
        self._environment = config.environment | config.logins
        self._folder = os.path.join(account_directory or config.directory, "images")
        if account_directory:
            # The home may be missing or small, and a cache that accounts share could be poisoned.
            caches = dict.fromkeys(_CACHE_VARIABLES, f"{account_directory}/layers")
            self._environment = config.environment | login_variables() | caches
        self._programs = Programs(config.container_runtimes, self._environment)
        self._lock = threading.Lock()
        self._ready: dict[tuple[int, str, Wanted | None], Image] = {}
        self._scripts: dict[tuple[str, str, str], str | None] = {}

    def ready(self, batch: int, name: str, wanted: Wanted | None) -> Image:
        key = batch, name, wanted
        if image := self._ready.get(key):
            return image
        with self._lock:
            if key not in self._ready:
                image = self.find(name, wanted)
                if wanted and not wanted.is_met_by(image):
                    raise BadImage(name, _describe_change(name, wanted, image), has_changed=True)
                if len(self._ready) > _KEPT_FOR_BATCHES:
                    self._ready = {}
                self._ready[key] = image._replace(shell=self._shell_of(name, image))
            return self._ready[key]

    def find(self, name: str, wanted: Wanted | None = None) -> Image:
        program = self._programs.choose(images.needs_apptainer(name))
        if isinstance(program, str):
            raise BadImage(name, f"needs a container runtime, but {program}")
        if not is_apptainer(program.name):
            return OciStore(program, self._programs).find(name, wanted)
        # The server's own node is often the only node, and then its old files keep the cache valid.
        return SifStore(
            program,
            self._programs,
            self._folder,
            self._digests,
            self._environment,
            prefers_old_files=self._config.is_local,
        ).find(name, wanted)

    def entrypoint_of(self, name: str, image: Image) -> tuple[str, ...]:
        """Return the image's own entrypoint. Raise `BadImage` if it would ignore a command."""
        return usable_entrypoint(name, image.entrypoint, partial(self._script, name, image))

    def _script(self, name: str, image: Image, program: str) -> str | None:
        if not image.shell:
            return None
        key = image.runtime, image.digest, program
        with self._lock:
            if key not in self._scripts:
                done = self._run_shell(image, PRINT_SCRIPT, "sh", program)
                if done.returncode:
                    raise BadImage(
                        name, f"has an entrypoint that cannot be read: {last_line(done)}"
                    )
                self._scripts[key] = script_in(done.stdout)
            return self._scripts[key]

    def _run_shell(self, image: Image, *words: str) -> subprocess.CompletedProcess[str]:
        if is_apptainer(image.runtime):
            argv = [*apptainer_exec(image.runtime), image.handle, "sh"]
        else:
            argv = [*oci_run(image.runtime), "--network=none", "--entrypoint=sh", image.handle]
        return self._programs.run(*argv, "-c", *words)

    def _shell_of(self, name: str, image: Image) -> str | None:
        done = self._run_shell(image, "command -v bash >/dev/null && echo bash || echo sh")
        if (said := done.stdout.split()[-1:]) in (["bash"], ["sh"]):
            return said[0]
        if done.returncode == 127 or (is_apptainer(image.runtime) and '"sh"' in done.stderr):
            return None
        raise BadImage(
            name,
            f"cannot be started by {image.runtime}: {last_line(done).rstrip('.')}. To use another "
            f"runtime, set {HOW_TO_CHOOSE}",
        )

    def remove_container(self, name: str, container: str) -> None:
        program = self._programs.choose(images.needs_apptainer(name))
        if isinstance(program, str) or is_apptainer(program.name):
            return
        at_once = ["--time=0"] if program.name == "podman" else []
        # Retry, because if a container's monitor was killed, podman's first try stops the
        # container and then fails.
        for _ in range(3):
            if not self._programs.run(
                program.name, "rm", "--force", *at_once, container
            ).returncode:
                return


def _describe_change(name: str, wanted: Wanted, image: Image) -> str:
    change = (
        f"has changed since the batch looked it up: its digest was {wanted.digest[:12]}…, and is "
        f"now {image.digest[:12]}…"
    )
    if wanted.manifests or images.needs_apptainer(name):
        return change
    return (
        f"{change}. The node that looked it up has its own copy, which no registry is known to "
        "serve. Push that copy, or delete it from that node"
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
    files = ("REGISTRY_AUTH_FILE", "APPTAINER_AUTH_FILE", "SINGULARITY_AUTH_FILE")
    return dict.fromkeys(files, path) | {"DOCKER_CONFIG": folder}

"""Validate and parse the names of container images, and list the runtimes that can run them."""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from surefoot.errors import BadInput
from surefoot.spec.text import printable, quoted, suggestion

_REFERENCE = re.compile(r"(?:(?:docker|oras|library)://)?\w[\w.:/@+-]{0,500}", re.ASCII)
RUNTIMES = ("podman", "docker", "apptainer")
"""The runtimes that a node can tell the server about. `singularity` counts as apptainer."""
ONLY_APPTAINER = "a node that runs jobs as their submitters runs images only with apptainer"
PROGRAMS = (*RUNTIMES, "singularity")
"""The programs that a node looks for, in the default order of preference."""
DOCKER_HUB = "docker.io"


class ImageName(NamedTuple):
    """The name of an image in a registry, with the parts that a short name leaves out."""

    registry: str
    repository: str
    version: str
    """A tag, or a manifest's digest such as `sha256:3f9a…`."""

    def __str__(self) -> str:
        separator = "@" if ":" in self.version else ":"
        return f"{self.registry}/{self.repository}{separator}{self.version}"

    def at(self, manifest_digest: str) -> "ImageName":
        return self._replace(version=f"sha256:{manifest_digest}")


def full_name(image: str) -> ImageName:
    """Complete a name as Docker does, so that it means the same image under every runtime."""
    name, _, digest = image.removeprefix("docker://").partition("@")
    registry, slash, path = name.partition("/")
    if not slash or not (registry == "localhost" or "." in registry or ":" in registry):
        registry, path = DOCKER_HUB, name
    if registry == f"index.{DOCKER_HUB}":
        registry = DOCKER_HUB
    repository, _, tag = path.partition(":")
    if registry == DOCKER_HUB and "/" not in repository:
        repository = f"library/{repository}"
    return ImageName(registry, repository, digest or tag or "latest")


def is_file(image: str) -> bool:
    return image.endswith(".sif") and "://" not in image


def needs_apptainer(image: str) -> bool:
    return is_file(image) or image.startswith(("oras://", "library://"))


def resolve(image: str, root: str) -> str:
    """Validate an image's name. The path of a `.sif` file is resolved against `root`."""
    if printable(image) != image:
        raise BadInput(f"the image {quoted(image)} contains a character that is not printable.")
    if is_file(image):
        return os.path.normpath(os.path.join(root, os.path.expanduser(image)))
    if not _REFERENCE.fullmatch(image):
        raise BadInput(
            f"{quoted(image)} is not a valid image name. Write it like debian:12 or tools.sif."
        )
    return image


def runtimes_for(*images: str) -> tuple[str, ...]:
    """List the container runtimes that can run all of these images."""
    return ("apptainer",) if any(map(needs_apptainer, images)) else RUNTIMES


def check_for_accounts(programs: Iterable[str]) -> None:
    """Refuse a choice of runtimes that would not have the rights of a job's Unix account."""
    if refused := [name for name in programs if name in ("podman", "docker")]:
        raise BadInput(f"{ONLY_APPTAINER}. Remove {refused[0]} from its container runtimes.")


def parse_programs(text: str) -> tuple[str, ...]:
    """Parse a node's choice of runtimes, such as `docker,apptainer` or `none`."""
    if text == "none":
        return ()
    names = tuple(dict.fromkeys(name.strip() for name in text.split(",")))
    for name in names:
        if name not in PROGRAMS:
            hint = suggestion(name, (*PROGRAMS, "none"))
            raise BadInput(f"{quoted(name)} is not a container runtime. {hint}")
    return names

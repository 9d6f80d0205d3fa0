"""Validate the names of container images, and find the runtimes that can run them."""

import os
import re

from surefoot.errors import BadInput
from surefoot.spec.text import printable, quoted

_REFERENCE = re.compile(r"(?:(?:docker|oras|library)://)?\w[\w.:/@+-]{0,500}", re.ASCII)
RUNTIMES = ("podman", "docker", "apptainer")


def is_file(image: str) -> bool:
    return image.endswith(".sif") and "://" not in image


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
    """List the container runtimes that can run all of these images, in order of preference."""
    is_special = any(is_file(each) or each.startswith(("oras:", "library:")) for each in images)
    return RUNTIMES[2:] if is_special else RUNTIMES

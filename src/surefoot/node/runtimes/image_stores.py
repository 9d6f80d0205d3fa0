"""Find an image among those that a runtime already has, or else pull it.

A batch looks up a name once, on one node. Every other node must then run that same image, whatever
its runtime, and even if the tag has moved. So it pulls by the registry's manifest digest.
"""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

from surefoot.node.container_programs import Features, Program, Programs, last_line
from surefoot.node.runtimes import registry
from surefoot.spec import images
from surefoot.spec.text import quoted, to_bytes
from surefoot.storage.local.digests import Digests

_MAX_MANIFESTS = 8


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
    """What goes into cache keys: the image id, or the checksum of a `.sif` file."""
    shell: str | None = None
    features: Features = Features()
    manifests: tuple[str, ...] = ()
    """The digests by which the registry serves this image. A local build has none."""
    entrypoint: tuple[str, ...] = ()


class Wanted(NamedTuple):
    """The image that a batch found when it looked up a name."""

    digest: str
    manifests: tuple[str, ...] = ()

    def is_met_by(self, image: Image) -> bool:
        # One manifest gives different image ids on different architectures, and under Docker's
        # containerd store.
        return image.digest == self.digest or not set(self.manifests).isdisjoint(image.manifests)


class OciStore:
    """The images of podman or Docker."""

    def __init__(self, program: Program, programs: Programs) -> None:
        self._program = program
        self._run = programs.run

    def find(self, name: str, wanted: Wanted | None) -> Image:
        full = images.full_name(name)
        if wanted:
            pinned = [str(full.at(manifest)) for manifest in wanted.manifests]
            for each in (wanted.digest, *pinned):
                if image := self._inspect(each, full, must_be_native=each != wanted.digest):
                    return image
            for each in pinned:
                self._run(self._program.name, "pull", "--quiet", each)
                if image := self._inspect(each, full, must_be_native=True):
                    return image
        else:
            for each in self._local_names(name):
                if image := self._inspect(each, full):
                    return image
        pulled = self._run(self._program.name, "pull", "--quiet", str(full))
        if image := self._inspect(str(full), full):
            return image
        raise BadImage(name, f"could not be pulled: {last_line(pulled)}")

    def _local_names(self, name: str) -> list[str]:
        """List what a name can mean on this node.

        podman would also match a short name with an image from any other registry.
        """
        plain, full = name.removeprefix("docker://"), images.full_name(name)
        names = [str(full)]
        if self._program.name == "podman" and not plain.startswith(f"{full.registry}/"):
            names.insert(0, f"localhost/{plain}")  # This is how podman names a local build.
        if re.fullmatch(r"(sha256:)?[0-9a-f]{12,64}", plain):
            names.append(plain)
        return names

    def _inspect(
        self, name: str, full: images.ImageName, must_be_native: bool = False
    ) -> Image | None:
        done = self._run(self._program.name, "image", "inspect", name)
        try:
            facts = json.loads(done.stdout)[0]
        except (ValueError, LookupError):
            return None
        # The list of manifests may include one that serves only the first node's architecture.
        if must_be_native and facts.get("Architecture") != registry.architecture():
            return None
        image_id = facts["Id"].removeprefix("sha256:")
        known = map(images.full_name, [name, *(facts.get("RepoDigests") or ())])
        manifests = dict.fromkeys(
            each.version.removeprefix("sha256:")
            for each in known
            if each[:2] == full[:2] and re.fullmatch(r"sha256:[0-9a-f]{64}", each.version)
        )
        return Image(
            self._program.name,
            image_id,
            image_id,
            features=self._program.features,
            manifests=tuple(manifests)[:_MAX_MANIFESTS],
            entrypoint=tuple((facts.get("Config") or {}).get("Entrypoint") or ()),
        )


class SifStore:
    """The `.sif` files that apptainer has made on this node.

    The file for a registry's image is named `MANIFEST-ID.sif`, and a symlink records which file a
    tag meant. Any other download is stored under the checksum of its name.
    """

    def __init__(
        self,
        program: Program,
        programs: Programs,
        folder: str,
        digests: Digests,
        environment: Mapping[str, str],
        prefers_old_files: bool,
    ) -> None:
        """With `prefers_old_files`, a tag keeps the file and digest that release 0.1 gave it."""
        self._program = program
        self._run = programs.run
        self._folder = folder
        self._digests = digests
        self._environment = environment
        self._prefers_old_files = prefers_old_files

    def find(self, name: str, wanted: Wanted | None) -> Image:
        if images.is_file(name):
            try:
                return self._image(name, self._digests.of(to_bytes(name)).digest)
            except OSError as error:
                raise BadImage(name, f"cannot be read: {error.strerror}") from None
        if images.needs_apptainer(name):
            return self._by_name(name)
        if os.path.exists(self._place(name, ".sif")) and (wanted or self._prefers_old_files):
            image = self._by_name(name)
            if not wanted or wanted.is_met_by(image):
                return image
        if converted := self._already_here(name, wanted):
            return converted
        try:
            return self._from_registry(name, wanted)
        except OSError as error:
            # Apptainer may still get the image, through a mirror or a credential helper.
            image = self._by_name(name)
            if wanted and not wanted.is_met_by(image):
                cause = error.strerror or error
                raise BadImage(
                    name,
                    f"cannot be identified, because this node cannot read its manifest: {cause}. "
                    "Let the node reach the registry, or use a .sif file on a shared file system",
                ) from None
            return image

    def _already_here(self, name: str, wanted: Wanted | None) -> Image | None:
        with suppress(FileNotFoundError):
            if not wanted:
                tagged = os.path.realpath(self._place(name, ".tag"), strict=True)
                return self._converted(os.path.basename(tagged))
            for file in os.listdir(self._folder):
                if (image := self._converted(file)) and wanted.is_met_by(image):
                    return image
        return None

    def _from_registry(self, name: str, wanted: Wanted | None) -> Image:
        full, found = images.full_name(name), None
        if wanted:
            for manifest in wanted.manifests:
                with suppress(OSError):
                    found = found or registry.look_up(full.at(manifest), self._environment)
        found = found or registry.look_up(full, self._environment)
        file = f"{found.manifest}-{found.image_id}.sif"
        self._pull(name, f"docker://{full.at(found.manifest)}", f"{self._folder}/{file}")
        if not wanted:
            os.symlink(file, draft := self._place(name, f".{os.urandom(4).hex()}"))
            os.rename(draft, self._place(name, ".tag"))
        return self._image(f"{self._folder}/{file}", found.image_id, found.manifest)

    def _by_name(self, name: str) -> Image:
        path = self._place(name, ".sif")
        self._pull(name, name if "://" in name else f"docker://{name}", path)
        # Apptainer 1.5 and later record the digest of the image that they converted.
        labels = self._run(self._program.name, "inspect", "--labels", path).stdout
        if base := re.search(r"image\.base\.digest: sha256:([0-9a-f]{64})", labels):
            return self._image(path, base[1], base[1])
        return self._image(path, self._digests.of(to_bytes(path)).digest)

    def _pull(self, name: str, url: str, path: str) -> None:
        if os.path.exists(path):
            return
        os.makedirs(self._folder, exist_ok=True)
        draft = f"{path}.{os.urandom(4).hex()}"
        pulled = self._run(self._program.name, "--quiet", "pull", draft, url)
        if pulled.returncode:
            with suppress(FileNotFoundError):
                os.unlink(draft)
            raise BadImage(name, f"could not be pulled: {last_line(pulled)}")
        os.rename(draft, path)

    def _place(self, name: str, suffix: str) -> str:
        return f"{self._folder}/{sha256(name.encode()).hexdigest()}{suffix}"

    def _converted(self, file: str) -> Image | None:
        found = re.fullmatch(r"([0-9a-f]{64})-([0-9a-f]{64})\.sif", file)
        return self._image(f"{self._folder}/{file}", found[2], found[1]) if found else None

    def _image(self, path: str, digest: str, *manifests: str) -> Image:
        name, features = self._program
        # The runscript of a converted image runs that image's entrypoint.
        return Image(name, path, digest, None, features, manifests, ("/.singularity.d/runscript",))

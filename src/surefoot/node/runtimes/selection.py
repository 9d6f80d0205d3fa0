"""Choose the runtime for a step or for one of its attempts.

The choice depends only on the images, `conda` and the sandbox, and is not stored, so it also works
for a manifest that an earlier release wrote.
"""

from typing import Protocol

from surefoot.node.runtimes.conda import CondaRuntime
from surefoot.node.runtimes.container import ContainerRuntime
from surefoot.node.runtimes.interface import Runtime
from surefoot.node.runtimes.process import ProcessRuntime
from surefoot.node.runtimes.sandbox import SandboxRuntime
from surefoot.node.runtimes.tes.runtime import TesRuntime


class _NamesSoftware(Protocol):
    """A step's spec or an attempt's manifest."""

    @property
    def image(self) -> str | None: ...

    @property
    def task_images(self) -> tuple[str, ...]: ...

    @property
    def conda(self) -> object: ...


class _Manifest(_NamesSoftware, Protocol):
    @property
    def is_sandboxed(self) -> bool: ...


def runtime_for(manifest: _Manifest) -> Runtime:
    return runtime_for_step(manifest, manifest.is_sandboxed)


def runtime_for_step(work: _NamesSoftware, is_sandboxed: bool) -> Runtime:
    if is_sandboxed:
        return SandboxRuntime(CondaRuntime() if work.conda else ProcessRuntime())
    if work.image:
        return ContainerRuntime(work.image)
    if work.task_images:
        return TesRuntime(work.task_images)
    return CondaRuntime() if work.conda else ProcessRuntime()

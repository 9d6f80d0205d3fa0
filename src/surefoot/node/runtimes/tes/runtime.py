"""Run a TES task, as a plain process that starts the task's containers one after another."""

import os
import sys
from collections.abc import Sequence

import msgspec

from surefoot.node.gpus.detection import Gpus
from surefoot.node.keeper.protocol import KeeperOrder
from surefoot.node.runtimes.flags import container_name
from surefoot.node.runtimes.images import Image, Images
from surefoot.node.runtimes.interface import AttemptSetup
from surefoot.node.runtimes.process import ProcessRuntime
from surefoot.protocol import codec
from surefoot.spec.batch import Document
from surefoot.spec.threads import THREAD_VARIABLES
from surefoot.storage.local import files as local_files

# The runner is a separate process, and importing it here would only slow the agent's start.
_RUNNER_MODULE = f"{__package__}.runner".encode()


class TesTaskSpec(msgspec.Struct):
    """The input of the TES runner, which starts the task's containers itself."""

    attempt: int
    memory_bytes: int
    gpus: int
    images: dict[str, Image]
    document: Document
    node_gpus: Gpus = Gpus()
    thread_variables: dict[str, str] = {}


class TesRuntime(ProcessRuntime):
    """Pulls a TES task's images, and replaces the job's command with the TES runner."""

    needs_preparation = True
    uses_node_environment = True

    def __init__(self, image_names: Sequence[str]) -> None:
        self._image_names = image_names
        self._images: dict[str, Image] = {}

    def prepare(self, setup: AttemptSetup, images: Images) -> None:
        os.makedirs(setup.control, exist_ok=True)
        self._images = {name: images.ready(setup.batch, name, None) for name in self._image_names}

    def wrap(self, order: KeeperOrder, setup: AttemptSetup) -> KeeperOrder:
        assert setup.document
        threads = {
            name: order.variables[name.encode()].decode()
            for name in THREAD_VARIABLES
            if name.encode() in order.variables
        }
        spec = TesTaskSpec(
            order.attempt,
            order.memory_bytes,
            order.gpus,
            self._images,
            setup.document,
            setup.container.gpus,
            threads,
        )
        spec_path = setup.control + b"/task"
        local_files.write(spec_path, [codec.encode(spec)], 0o600)
        argv = [os.fsencode(sys.executable), b"-P", b"-m", _RUNNER_MODULE, spec_path]
        return super().wrap(order._replace(argv=argv, is_script=False), setup)

    def clean_up(self, attempt: int, images: Images) -> None:
        # All of a task's containers have the same name, and only one exists at a time.
        images.remove_container(self._image_names[0], container_name(attempt))

"""Run a job's command as a process on the node, in an activated conda environment."""

import os
from typing import ClassVar

from msgspec.structs import replace

from surefoot.conda import activation, existing
from surefoot.conda.requests import BadEnvironment
from surefoot.node.keeper.protocol import KeeperOrder
from surefoot.node.runtimes.images import Images
from surefoot.node.runtimes.interface import AttemptSetup
from surefoot.node.runtimes.process import ProcessRuntime
from surefoot.protocol import codec
from surefoot.protocol.link import Ended
from surefoot.protocol.states import Reason
from surefoot.spec.conda import ACTIVATION_VARIABLE, CondaEnvironment
from surefoot.spec.text import printable, to_bytes
from surefoot.storage.local import files
from surefoot.storage.local.digests import contents_of

_EXISTING_FILE = b"/conda"


class CondaRuntime(ProcessRuntime):
    """The runtime for a step with `conda`. The command itself runs the activation code."""

    needs_preparation: ClassVar[bool] = True

    def prepare(self, setup: AttemptSetup, images: Images) -> None:
        assert setup.conda and setup.environments
        environment, user = setup.conda
        try:
            self.software_directory = prefix = setup.environments.prepare(environment, user)
            self._variables = activation.variables_for(prefix, environment.variables)
        except BadEnvironment as error:
            verb = "used" if environment.prefix else "built"
            subject = f"the conda environment {environment.in_words()}"
            cause = " ".join(str(error).split())
            raise BadEnvironment(printable(f"{subject} cannot be {verb}: {cause}")) from None
        if environment.prefix:
            os.makedirs(setup.control, exist_ok=True)
            files.write(setup.control + _EXISTING_FILE, [codec.encode(environment)], 0o600)

    def wrap(self, order: KeeperOrder, setup: AttemptSetup) -> KeeperOrder:
        own = {to_bytes(name): to_bytes(value) for name, value in self._variables.items()}
        script = to_bytes(ACTIVATION_VARIABLE)
        variables = own | order.variables | {script: own[script]}
        return super().wrap(order._replace(variables=variables), setup)

    def interpret_exit(
        self, ended: Ended, control: bytes, memory_bytes: int, stderr_end: bytes
    ) -> Ended:
        """Fail a job whose existing environment has changed, as its cache key would be wrong."""
        if ended.reason is Reason.SUCCEEDED and os.path.exists(path := control + _EXISTING_FILE):
            environment = codec.decode(contents_of(path), CondaEnvironment)
            try:
                existing.check_unchanged(environment)
            except BadEnvironment as error:
                return replace(ended, reason=Reason.INPUT_CHANGED, evidence=printable(str(error)))
        return ended

"""Turn the order for a function call into a request for a Python worker."""

import marshal
import os
from functools import partial
from hashlib import sha256
from typing import NamedTuple

from surefoot import python_worker
from surefoot.node.files.attempt_tracker import CONTROL_SUFFIX, REQUEST_FILE, WORKER_FOLDER
from surefoot.node.keeper.protocol import KeeperOrder, KeeperPlan
from surefoot.node.runtimes.worker_sandbox import WorkerSandbox
from surefoot.protocol import link
from surefoot.python_worker.protocol import BOOTSTRAP, MARSHAL_VERSION, MAX_MESSAGE_BYTES, Request
from surefoot.spec.calls import Piece
from surefoot.spec.returns import RETURN_VARIABLE
from surefoot.spec.text import to_bytes

_OF_ONE_ATTEMPT = [
    b"SUREFOOT_JOB",
    b"SUREFOOT_ATTEMPT",
    b"SUREFOOT_ATTEMPT_ID",
    RETURN_VARIABLE.encode(),
]
_START = [b"-c", BOOTSTRAP.encode()]
_PACKAGE = os.fsencode(os.path.dirname(python_worker.__file__))


class CallOrder(NamedTuple):
    """The keeper's order for a call, and the request if staging must write it to a file."""

    order: KeeperOrder
    request: bytes = b""


class CallOrders:
    """Builds the orders for one step's calls."""

    def __init__(self, step: link.StepDefinition, plan: KeeperPlan, is_isolated: bool) -> None:
        assert step.spec.call
        self._options = options = step.spec.call
        self._project = step.context.directory
        self._is_isolated = is_isolated
        conda = step.spec.conda.digest() if step.spec.conda else None
        # The steps of one batch share workers if they would start the same process.
        self._common = _digest(
            (step.batch, options.owner, options.calls_per_process, conda),
            (plan.directory, sorted(plan.environment.items()), plan.umask),
        )

    def build(
        self,
        order: KeeperOrder,
        call: link.CallPickles,
        directory: str,
        sandbox: WorkerSandbox | None = None,
    ) -> CallOrder:
        """`directory` is the attempt's own, which need not exist.

        With `sandbox`, the call goes to a worker that does not see that directory.
        """
        if sandbox:
            order = sandbox.with_returns(order)
        variables, runs_alone = order.variables, self._is_isolated and not sandbox
        on_node = partial(_in_sandbox, sandbox) if sandbox else _on_node
        request = Request(
            self._options.python,
            self._options.calls_per_process == 1,
            self._project if runs_alone else None,
            sandbox.directory if sandbox else directory,
            {name: variables[name] for name in _OF_ONE_ATTEMPT if name in variables},
            on_node(call.setup),
            on_node(call.function),
            [*map(on_node, call.arguments)],
            [*map(on_node, call.values)],
            call.files.paths if call.files else [],
            call.files.links if call.files else {},
        )
        message, control = (
            marshal.dumps(tuple(request), MARSHAL_VERSION),
            directory + CONTROL_SUFFIX,
        )
        request_path = f"{control}/{REQUEST_FILE}"
        if runs_alone:
            # The container or sandbox has one attempt's mounts, so it cannot be kept for another.
            paths = map(to_bytes, (f"{control}/{WORKER_FOLDER}", request_path))
            return CallOrder(order._replace(argv=[*order.argv, *_START, *paths]), message)
        in_file = b""
        if len(message) > MAX_MESSAGE_BYTES:
            if sandbox:
                request_path = f"{sandbox.pieces}/{REQUEST_FILE}"
            message, in_file = marshal.dumps(request_path, MARSHAL_VERSION), message
        lasting = [pair for pair in variables.items() if pair[0] not in request.variables]
        needs = order.millicpus, order.memory_bytes, order.secrets
        key = _digest(self._common, order.argv, lasting, needs, request.setup)
        most_calls = 0 if request.forks else self._options.calls_per_process
        argv = [*order.argv, *_START, _PACKAGE]
        return CallOrder(order._replace(argv=argv, call=(key, message, most_calls)), in_file)


def _on_node(piece: Piece) -> bytes | str:
    return piece if isinstance(piece, bytes) else piece.path


def _in_sandbox(sandbox: WorkerSandbox, piece: Piece) -> bytes | str:
    return piece if isinstance(piece, bytes) else f"{sandbox.pieces}/{os.path.basename(piece.path)}"


def _digest(*parts: object) -> bytes:
    # Later versions of the format record which equal values are one object.
    return sha256(marshal.dumps(parts, 2)).digest()  # type: ignore[arg-type]

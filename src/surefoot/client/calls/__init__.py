"""The client's side of Python function calls, which `Executor` and `Batch.call` share."""

from importlib.util import find_spec

from surefoot.errors import Unavailable


def require_cloudpickle(user: str) -> None:
    """Call this before importing this package's modules."""
    if find_spec("cloudpickle") is None:
        raise Unavailable(
            f"{user} needs the optional package cloudpickle. To install it: pip install "
            "'.[futures]'"
        )

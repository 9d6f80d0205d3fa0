"""Batch compute that never loses track of a job.

The public Python surface is what `__all__` names; every submodule is private. Names are imported
on first use, so that the keeper and each command load only what they need.
"""

from surefoot.version import VERSION

TYPE_CHECKING = False  # Even importing `typing` would show in a command's start-up.
if TYPE_CHECKING:
    from surefoot.bridges.futures.executors import Executor
    from surefoot.client.batches import Batch, Handle
    from surefoot.errors import BadInput, JobFailed, SurefootError, Unavailable
    from surefoot.protocol.views import JobView, Status, Why

__version__ = VERSION
__all__ = [
    "BadInput",
    "Batch",
    "Executor",
    "Handle",
    "JobFailed",
    "JobView",
    "Status",
    "SurefootError",
    "Unavailable",
    "Why",
    "__version__",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'surefoot' has no attribute {name!r}")
        from importlib import import_module

        places = ("errors", "client.batches", "bridges.futures.executors")
        modules = (import_module(f"surefoot.{place}") for place in places)
        return next(getattr(module, name) for module in modules if hasattr(module, name))

    def __dir__() -> list[str]:
        return __all__

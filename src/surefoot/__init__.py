"""Batch compute that never loses track of a job.

The public Python surface is what `__all__` names, and `surefoot.hail`; other submodules are
private. Names are imported on first use, so that the keeper and each command load only what they
need.
"""

from surefoot.version import VERSION

TYPE_CHECKING = False  # Even importing `typing` would show in a command's start-up.
if TYPE_CHECKING:
    from surefoot import hail as hail
    from surefoot.bridges.futures.executors import Executor
    from surefoot.bridges.joblib import register_joblib
    from surefoot.client.batches import Batch
    from surefoot.client.handles import Handle
    from surefoot.client.objects.calls import Call, Caller, NewFile
    from surefoot.client.objects.files import File, FileGroup, Outputs
    from surefoot.client.objects.jobs import Job, Step
    from surefoot.client.plans import Plan, PlannedJob
    from surefoot.errors import BadInput, JobFailed, SurefootError, Unavailable
    from surefoot.protocol.views import JobView, Status, Why

__version__ = VERSION
__all__ = [
    "BadInput",
    "Batch",
    "Call",
    "Caller",
    "Executor",
    "File",
    "FileGroup",
    "Handle",
    "Job",
    "JobFailed",
    "JobView",
    "NewFile",
    "Outputs",
    "Plan",
    "PlannedJob",
    "Status",
    "Step",
    "SurefootError",
    "Unavailable",
    "Why",
    "__version__",
    "register_joblib",
]
_NAMES_IN = {
    "bridges.futures.executors": ("Executor",),
    "bridges.joblib": ("register_joblib",),
    "client.batches": ("Batch",),
    "client.handles": ("Handle",),
    "client.objects.calls": ("Call", "Caller", "NewFile"),
    "client.objects.files": ("File", "FileGroup", "Outputs"),
    "client.objects.jobs": ("Job", "Step"),
    "client.plans": ("Plan", "PlannedJob"),
    "errors": ("BadInput", "JobFailed", "SurefootError", "Unavailable"),
    "protocol.views": ("JobView", "Status", "Why"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in (*__all__, "hail"):
            raise AttributeError(f"module 'surefoot' has no attribute {name!r}")
        from importlib import import_module

        if name == "hail":
            return import_module("surefoot.hail")
        place = next(place for place, names in _NAMES_IN.items() if name in names)
        return getattr(import_module(f"surefoot.{place}"), name)

    def __dir__() -> list[str]:
        return __all__

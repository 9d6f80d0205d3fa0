"""Offer Surefoot to joblib. This module loads even if joblib is not installed."""

from surefoot.errors import Unavailable


def register_joblib() -> None:
    """Add the backend "surefoot" to joblib, and so to scikit-learn's `n_jobs`.

    `parallel_config` then takes the keyword arguments of `Executor`, such as `memory` and `pool`.

    Example:
        surefoot.register_joblib()
        with joblib.parallel_config(backend="surefoot", memory="1G"):
            powers = joblib.Parallel()(joblib.delayed(pow)(2, n) for n in range(4))
    """
    try:
        import joblib
    except ImportError:
        joblib = None
    if not joblib or not hasattr(joblib.parallel.ParallelBackendBase, "submit"):
        raise Unavailable(
            "register_joblib needs the optional package joblib, version 1.5 or later. To install "
            "it: pip install '.[joblib]'"
        )
    from surefoot.bridges.joblib_backend import SurefootBackend

    joblib.register_parallel_backend("surefoot", SurefootBackend)

"""Choose the variables that tell numerical libraries how many threads a job may start.

Without them, OpenMP and BLAS start a thread for each core of the machine, in every job.
"""

from collections.abc import Collection, Mapping

_OPENMP = "OMP_NUM_THREADS"
# These libraries follow OMP_NUM_THREADS, but only if their own variable is not set.
_OVERRIDE_OPENMP = (
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "NUMEXPR_MAX_THREADS",
)
_OTHERS = ("NUMBA_NUM_THREADS", "POLARS_MAX_THREADS", "RAYON_NUM_THREADS", "GOMAXPROCS")
THREAD_VARIABLES = (_OPENMP, *_OVERRIDE_OPENMP, *_OTHERS)


def variables_to_set(stated: Collection[str], inherited: Mapping[str, str]) -> tuple[str, ...]:
    """List the thread variables that get a job's number of CPUs.

    `stated` has the names in the step's `env`, and `inherited` is what the job inherits from the
    submitter. A variable that the user set in either way is left alone.
    """
    # When a job submits jobs, the values that it got from Surefoot are not the user's choice.
    own_value = inherited.get("SUREFOOT_CPUS")
    chosen = {name for name in THREAD_VARIABLES if inherited.get(name) not in (None, own_value)}
    chosen.update(stated)
    if _OPENMP in chosen:
        chosen.update(_OVERRIDE_OPENMP)
    return tuple(name for name in THREAD_VARIABLES if name not in chosen)

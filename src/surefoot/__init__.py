"""Batch compute that never loses track of a job.

The public Python surface is what `__all__` names; every submodule is private. Nothing is imported
here, so that the keeper and each command load only what they use.
"""

__version__ = "0.1.0"
__all__ = ["__version__"]

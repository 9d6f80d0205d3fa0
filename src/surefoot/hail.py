"""Run a `hailtop.batch` script on Surefoot. Hail is imported when `Backend` is first used.

Example:
    batch = hailtop.batch.Batch(backend=surefoot.hail.Backend())
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from surefoot.bridges.hail.backend import Backend

__all__ = ["Backend"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'surefoot.hail' has no attribute {name!r}")
        try:
            import hailtop.batch  # noqa: F401
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError(
                f"surefoot.hail needs Hail, which cannot be imported: {error}. "
                "Next: pip install 'surefoot[hail]'",
                name=error.name,
            ) from error
        from surefoot.bridges.hail.backend import Backend

        return Backend

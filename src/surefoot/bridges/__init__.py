"""Thin adapters that run the work of other tools as ordinary batches."""

# Avoid importing `typing`: every Snakemake run loads this module.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from starlette.types import ASGIApp

    from surefoot.spec.config import Config


def routes(api: "ASGIApp", config: "Config") -> "ASGIApp":
    from surefoot.bridges.tes.routes import application  # Imported only on first use.

    return application(api, config)

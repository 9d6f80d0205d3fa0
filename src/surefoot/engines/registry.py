"""Find an engine by its name, among the entry points `surefoot.engines`."""

from surefoot.engines.protocol import Engine, EngineError
from surefoot.spec.text import quoted, suggestion


def engine_named(name: str) -> type[Engine]:
    # This import is slow, and most servers have no pool.
    from importlib.metadata import entry_points

    known = entry_points(group="surefoot.engines")
    if name not in known.names:
        hint = suggestion(name, sorted(known.names))
        raise EngineError(f"no engine named {quoted(name)} is installed on the server. {hint}")
    point = known[name]
    try:
        kind = point.load()
    except ImportError as error:
        if point.module.startswith("surefoot."):
            raise missing_extra(name, error) from None
        raise EngineError(f"the engine {name} cannot be loaded: {error}.") from None
    if not (isinstance(kind, type) and issubclass(kind, Engine)):
        raise EngineError(f"{point.value} is not a subclass of surefoot.engines.Engine.")
    return kind


def missing_extra(name: str, cause: object) -> EngineError:
    return EngineError(
        f"the engine {name} needs an optional package ({cause}). To install it, run this on the "
        f"server's machine: pip install '.[{name}]'"
    )

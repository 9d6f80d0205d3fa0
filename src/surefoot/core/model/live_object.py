"""The base class of the objects in the live state."""

import msgspec


class LiveObject(msgspec.Struct, eq=False):
    """A mutable object that is compared and hashed by identity.

    It is a `Struct` and not a dataclass, because defining the dataclasses slowed every server's
    start.
    """

    def __repr__(self) -> str:
        """Leave out the fields, because they lead to almost every other object in the state."""
        return object.__repr__(self)

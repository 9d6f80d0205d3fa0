"""The types and functions for declaring a step key. The declarations are in `schema`."""

from collections.abc import Callable
from enum import Enum, auto
from functools import partial

import msgspec

from surefoot.spec import units


class KeyKind(Enum):
    """How a key's value is read, and where it is stored."""

    SETTING = auto()
    """The value is parsed into a field of `Settings`. `surefoot set` can change it later."""
    VALUE = auto()
    """A single value is parsed into the field of `StepSpec` that has the key's name."""
    SWITCH = auto()
    """The value is true or false, and goes in the field of `StepSpec` that has the key's name."""
    CUSTOM = auto()
    """The key has its own code in `reader`, and in `cli.run_flags` if it has a flag."""


class Flag(msgspec.Struct, frozen=True):
    """How a key is written on the command line. By default, `max_log` is `--max-log`."""

    metavar: str | None = None
    """With no metavar and no choices, the flag is a pair: `--name` and `--not-name`."""
    names: tuple[str, ...] = ()
    """Every spelling of the flag, if the default one is not enough."""
    choices: tuple[str, ...] = ()
    is_repeatable: bool = False
    help: str | None = None
    """The text for `--help`, if it differs from the key's description."""

    @property
    def is_switch(self) -> bool:
        return self.metavar is None and not self.choices


class Key(msgspec.Struct, frozen=True):
    """Declares a step key: how it is parsed, stored and shown. It annotates the key's type."""

    kind: KeyKind
    help: str
    is_path: bool
    """Whether the value can name a file, a directory or a URL. This has no default on purpose.

    The parameters that a project member gives to a registered workflow must not make such a value
    point outside the workflow's directory.
    """
    in_cache_key: bool
    """Whether a change in the value makes a job run again instead of using a cached result."""
    flag: Flag | None = None
    parse: Callable[[str], object] = str
    """Converts text to the stored value, or raises `BadInput`."""
    locate: Callable[[str, str], str] | None = None
    """Resolves the text of a `VALUE` against the project directory, before `parse` runs."""
    field: str = ""
    """The field of `Settings` that stores a `SETTING`."""

    def __post_init__(self) -> None:
        if self.kind is KeyKind.SETTING and self.in_cache_key:
            raise TypeError(
                "a setting can change while a batch runs, so it cannot be in a cache key."
            )
        if self.locate and not self.is_path:
            raise TypeError("a key that sets locate must also set is_path.")

    def value_of(self, text: str, root: str) -> object:
        """Return the value to store for a `VALUE` key. `root` is the project directory."""
        return self.parse(self.locate(text, root) if self.locate else text)


def setting(
    field: str, parse: Callable[[str], object], flag: Flag, help: str, *, is_path: bool
) -> Key:
    """Declare a key that is stored in `field` of `Settings`."""
    return Key(
        KeyKind.SETTING,
        help,
        is_path=is_path,
        in_cache_key=False,
        flag=flag,
        parse=parse,
        field=field,
    )


def size_setting(field: str, help: str, flag_help: str | None = None) -> Key:
    return setting(field, units.parse_bytes, Flag("SIZE", help=flag_help), help, is_path=False)


def timeout_setting(field: str, help: str) -> Key:
    """Declare a duration that must be more than zero."""
    return setting(field, units.parse_positive_seconds, Flag("TIME"), help, is_path=False)


def delay_setting(field: str, help: str) -> Key:
    """Declare a duration that may be zero."""
    return setting(field, units.parse_seconds, Flag("TIME"), help, is_path=False)


def integer_setting(field: str, least: int, help: str, flags: tuple[str, ...] = ()) -> Key:
    parse = partial(units.parse_integer, least=least)
    return setting(field, parse, Flag("N", flags), help, is_path=False)


def dependency(help: str) -> Key:
    """Declare a key that names the steps, groups or jobs for which a step waits."""
    return Key(KeyKind.CUSTOM, help, is_path=False, in_cache_key=False)

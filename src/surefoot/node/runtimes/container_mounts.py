"""Decide which of the node's paths a container sees, and where."""

import os
from collections.abc import Iterable, Mapping, Sequence
from posixpath import basename, dirname, join, normpath, relpath

from surefoot.spec.containers import StepMount
from surefoot.spec.paths import is_within, parents
from surefoot.spec.text import from_bytes, quoted, to_bytes
from surefoot.storage.local.hidden_proc import mount_table
from surefoot.storage.local.mounts import Mount

# Every mount is an argument of the runtime's command, and slows the container's start.
_MAX_INPUT_MOUNTS = 200
_MAX_SYMLINKS = 40
# An image needs its own version of these directories.
_OF_THE_IMAGE = frozenset(
    f"/{name}"
    for names in (
        ("", "bin", "dev", "etc", "lib", "lib64", "opt", "proc", "root", "run", "sbin", "sys"),
        ("tmp", "usr", "usr/bin", "usr/lib", "usr/local", "usr/share", "var", "var/tmp"),
    )
    for name in names
)

_Sources = dict[str, str]
"""The source of each mount, by its target."""


class BadMount(Exception):
    """A step's mount is missing, is not allowed, or would hide something that the job needs."""


def container_mounts(
    own: Sequence[str],
    inputs: Iterable[Mount],
    stated: Sequence[StepMount],
    shared: Sequence[str],
    must_be_shared: bool,
) -> list[tuple[str, str, bool]]:
    """List a container's mounts, each as a source, a target, and whether it is read-only.

    `own` has the job's directories, which are writable unless one is itself a read-only mount in
    `stated`. `shared` has the node's shared directories.
    """
    placed = [(from_bytes(source), from_bytes(to), is_read) for source, to, is_read in inputs]
    in_place = [normpath(target) for source, target, _ in placed if source == target]
    needed = [*own, *(target for _, target, _ in placed)]
    # If two mounts have one target, the later one wins.
    mounts: dict[str, tuple[str, bool]] = {}
    for mount in stated:
        _check_hides_nothing(mount, needed)
        mounts[mount.target] = _source_of(mount, shared, must_be_shared), not mount.is_writable
    declared = set(in_place)
    for target, source in _covering(in_place).items():
        if target in declared or target not in mounts:
            mounts[target] = source, True
    mounts |= _file_systems_inside(mounts, own)
    mounts = {path: (path, True) for path in _visible(shared, stated)} | mounts
    mounts |= {normpath(to): (source, is_read) for source, to, is_read in placed if source != to}
    read_only = {mount.target for mount in stated if not mount.is_writable}
    mounts |= {path: (path, normpath(path) in read_only) for path in own}
    # Sorting mounts each directory before the paths inside it.
    return [(mounts[target][0], target, mounts[target][1]) for target in sorted(mounts)]


def _visible(shared: Sequence[str], stated: Sequence[StepMount]) -> list[str]:
    """List the shared directories that can be mounted without hiding anything."""
    usable = {normpath(path) for path in shared if os.path.isdir(to_bytes(path))} - _OF_THE_IMAGE
    covered = usable | {mount.target for mount in stated}
    return [path for path in usable if covered.isdisjoint(parents(path))]


def _file_systems_inside(
    mounts: Mapping[str, tuple[str, bool]], own: Sequence[str]
) -> dict[str, tuple[str, bool]]:
    """Give each file system inside a read-only mount a read-only mount of its own.

    The runtimes show such a file system in the container, but leave it writable.
    """
    read_only = {target: _real(source) for target, (source, is_read) in mounts.items() if is_read}
    points = _writable_mount_points() if read_only else ()
    found = {}
    for target, source in read_only.items():
        for point in (each for each in points if each != source and is_within(each, source)):
            inside = join(target, relpath(point, source))
            nearest = next(
                each for each in (inside, *parents(inside)) if each in mounts or each in own
            )
            if nearest == target and os.path.exists(to_bytes(point)):
                found[inside] = point, True
    return found


def _writable_mount_points() -> list[str]:
    # An automounter's trigger holds no files, and mounting it would set it off.
    return [
        from_bytes(point)
        for point, options, kind in mount_table()
        if options.startswith(b"rw") and kind != b"autofs"
    ]


def _source_of(mount: StepMount, shared: Sequence[str], must_be_shared: bool) -> str:
    real, shown = _real(mount.source), quoted(mount.source, 300)
    if must_be_shared and not any(is_within(real, _real(each)) for each in shared):
        raise BadMount(
            f"the mount {shown} leads outside this node's shared directories "
            f"({', '.join(shared) or 'it has none'}). A remote caller may mount only paths under "
            "those, which the node's operator sets with --shared"
        )
    try:
        os.stat(to_bytes(real))
    except OSError as error:
        raise BadMount(f"the mount {shown} cannot be used on this node: {error.strerror}") from None
    return real


def _check_hides_nothing(mount: StepMount, needed: Sequence[str]) -> None:
    if _real(mount.source) == _real(mount.target):
        return
    if hidden := next((path for path in needed if is_within(path, mount.target)), None):
        raise BadMount(
            f"the mount {quoted(str(mount), 300)} would hide {quoted(hidden, 300)}, which the job "
            "needs. Choose another path inside the container"
        )


def _covering(paths: Sequence[str]) -> _Sources:
    """Find few mounts through which all of `paths` can be read, even those that are symlinks."""
    mounts = _fewer({path: path for path in paths})
    links = [path for path in paths if os.path.islink(to_bytes(path))]
    # A new mount may show more symlinks on the way to a file, so repeat until nothing is missing.
    for _ in range(_MAX_SYMLINKS):
        missing = {}
        for link in links:
            if place := _leads_outside(link, mounts):
                missing[place] = place if _real(place) == _real(link) else _real(link)
        if not missing:
            break
        mounts = _fewer(mounts | missing)
    return mounts


def _fewer(mounts: _Sources) -> _Sources:
    """Drop the mounts that are inside others. If many remain, mount their directories instead."""
    while True:
        mounts = {
            target: source
            for target, source in mounts.items()
            if not any(above in mounts for above in parents(target))
        }
        if len(mounts) <= _MAX_INPUT_MOUNTS:
            return mounts
        liftable = [
            target
            for target, source in mounts.items()
            if basename(target) == basename(source) and dirname(target) not in _OF_THE_IMAGE
        ]
        if not liftable:
            return mounts
        depth = max(target.count("/") for target in liftable)
        for target in liftable:
            if target.count("/") == depth:
                mounts[dirname(target)] = dirname(mounts.pop(target))


def _leads_outside(path: str, mounts: Mapping[str, str]) -> str | None:
    """Follow symlinks as the container would, and return the path if it leaves all the mounts."""
    for _ in range(_MAX_SYMLINKS):
        top = next((each for each in (path, *parents(path)) if each in mounts), None)
        if top is None:
            return path
        names = path.removeprefix(top).split("/")[1:]
        for count in range(1, len(names) + 1):
            on_node = to_bytes(join(mounts[top], *names[:count]))
            if os.path.islink(on_node):
                pointed = from_bytes(os.readlink(on_node))
                path = normpath(join(top, *names[: count - 1], pointed, *names[count:]))
                break
        else:
            return None
    return None


def _real(path: str) -> str:
    return from_bytes(os.path.realpath(to_bytes(path)))

"""Replace a file or a directory with a finished draft, without deleting what was there.

A user may write to the old path at any moment, so it is not safe to check the old files first and
replace them later. The old file or directory is first moved to another name, and only then does the
caller check its contents.
"""

import errno
import os
import shutil
import stat
from contextlib import suppress
from itertools import count

from surefoot.spec import paths
from surefoot.spec.text import to_bytes
from surefoot.storage.local import files, linux


def replace(draft: bytes | None, target: bytes, old: bytes) -> None:
    """Move `draft` to `target`, and move whatever was at `target` to `old`.

    If `draft` is None, nothing is left at `target`. After a crash, `old` may hold the draft
    instead. But the path `draft` never holds old files, so it is always safe to remove.
    """
    if draft is None:
        with suppress(FileNotFoundError):
            os.rename(target, old)
        return
    while not rename_if_free(draft, target):
        os.rename(draft, old)
        with suppress(OSError):  # If the error is permanent, the renames below raise it again.
            if linux.exchange(old, target):
                return
        os.rename(old, draft)
        if os.path.lexists(target):
            # Without an atomic exchange, as on NFS, the path is missing for a moment.
            os.rename(target, old)
            if not rename_if_free(draft, target):
                raise FileExistsError(
                    errno.EEXIST, "another program created it at the same time", target
                )
            return


def rename_if_free(source: bytes, target: bytes) -> bool:
    """Rename `source`, or return False and change nothing if `target` exists."""
    try:
        if linux.rename_if_free(source, target):
            return True
        if _link_if_possible(source, target):
            os.unlink(source)
            return True
    except FileExistsError:
        return False
    if os.path.lexists(target):
        return False
    # Renaming a directory can replace only an empty directory, so no data is lost.
    os.rename(source, target)
    return True


def _link_if_possible(source: bytes, target: bytes) -> bool:
    try:
        os.link(source, target, follow_symlinks=False)
    except FileExistsError:
        raise
    except OSError:
        return False
    return True


def move_aside(source: bytes, root: str, path: str, batch: int, umask: int) -> str:
    """Move a file or an empty directory into the project's folder of replaced files.

    `path` is where it used to be under `root`. Return its new path.
    """
    for number in count():
        folder = f"{root}{paths.RESERVED_FOLDER}/replaced/{batch}" + (
            f".{number}" if number else ""
        )
        kept = to_bytes(f"{folder}/{path.rstrip('/')}")
        above = (to_bytes(f"{folder}/{each}") for each in paths.parents(path))
        if os.path.lexists(kept) or any(map(_is_not_a_directory, above)):
            continue
        made = files.make_folders(os.path.dirname(kept), umask)
        if _move(source, kept):
            for each in made:
                files.sync(os.path.dirname(each))
            return f"{folder}/{path}"
    raise AssertionError("unreachable, because count() never ends")


def _is_not_a_directory(path: bytes) -> bool:
    return os.path.lexists(path) and not stat.S_ISDIR(os.lstat(path).st_mode)


def _move(source: bytes, target: bytes) -> bool:
    """Move a file or an empty directory, or return False if `target` exists.

    Between file systems, the copy is synced before the source is removed.
    """
    try:
        if not rename_if_free(source, target):
            return False
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        if stat.S_ISDIR(os.lstat(source).st_mode):
            os.mkdir(target)
            os.rmdir(source)
        else:
            shutil.copy2(source, target, follow_symlinks=False)
            if not os.path.islink(target):
                files.sync(target)
            files.sync(os.path.dirname(target))
            os.unlink(source)
    files.sync(os.path.dirname(target))
    return True

"""Find the keys in a bucket that match a glob, without listing more of the bucket than needed."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from surefoot.spec import paths
from surefoot.storage.backends.buckets.bucket import Bucket, folder_of_marker

_LISTINGS_AT_ONCE = 16
_MAX_FOLDERS_TO_VISIT = 500
"""Above this many folders, one listing of everything is assumed to need fewer requests."""


def matching_keys(bucket: Bucket, pattern: str) -> set[str]:
    """Return the objects that match, or the folders if the pattern ends in a slash."""
    *parents, last = pattern.rstrip("/").split("/")
    folders = [""]
    with ThreadPoolExecutor(_LISTINGS_AT_ONCE) as threads:
        for name in parents:
            if not paths.is_pattern(name):
                folders = [f"{folder}{name}/" for folder in folders]
                continue
            if "**" in name:
                break
            inner = [
                key
                for keys in threads.map(lambda each: bucket.list_level(each, _no_file), folders)
                for key in keys
                if paths.matches(name, key.split("/")[-2])
            ]
            if len(inner) > _MAX_FOLDERS_TO_VISIT:
                break
            folders = inner
        else:
            if "**" not in last:
                levels = threads.map(lambda each: _in_folder(bucket, each, pattern), folders)
                return {key for keys in levels for key in keys}
        trees = threads.map(lambda each: set(_below(bucket, each, pattern)), folders)
        return {key for keys in trees for key in keys}


def _no_file(key: str) -> bool:
    return False


def _is_match(pattern: str, key: str) -> bool:
    return key.endswith("/") == pattern.endswith("/") and paths.matches(pattern, key)


def _in_folder(bucket: Bucket, folder: str, pattern: str) -> list[str]:
    keys = bucket.list_level(folder, lambda key: _is_match(pattern, key))
    return [key for key in keys if _is_match(pattern, key)]


def _below(bucket: Bucket, folder: str, pattern: str) -> Iterator[str]:
    if not pattern.endswith("/"):
        found = bucket.list_tree(folder, lambda key: _is_match(pattern, key))
        yield from (meta.key for meta in found if not meta.is_folder)
        return
    for meta in bucket.list_tree(folder):
        above = [f"{parent}/" for parent in paths.parents(meta.key)]
        if meta.is_folder:
            above.append(folder_of_marker(meta.key))
        yield from (key for key in above if _is_match(pattern, key))

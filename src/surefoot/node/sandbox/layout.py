"""Lay out one sandbox's file system, as arguments for bubblewrap.

Everything is mounted at its real path, and the symlinks that lead there are copied. So a path means
the same inside the sandbox as outside, and a private path has only one place to be covered.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from enum import Enum
from typing import NamedTuple

from surefoot.node.sandbox.devices import all_gpu_files
from surefoot.node.sandbox.policy import Resolved, SandboxPolicy, nearest, resolve
from surefoot.node.sandbox.user_paths import approved_input
from surefoot.spec.limits import MAX_MOUNTS_PER_SANDBOX
from surefoot.spec.paths import is_within, parents

_TEMPORARY = ("/tmp", "/var/tmp")
_MADE_ANEW = frozenset(("/dev", "/proc"))
_ISOLATION = ("--unshare-pid", "--unshare-ipc", "--new-session", "--cap-drop", "ALL")
# Root needs no capability to change the kernel's settings, and bubblewrap may leave them writable.
_KERNEL = ("--proc", "/proc", "--ro-bind", "/proc/sys", "/proc/sys", "--dev", "/dev")


class _Kind(Enum):
    READ_ONLY = "--ro-bind"
    WRITABLE = "--bind"
    DEVICE = "--dev-bind"
    EMPTY = "--tmpfs"
    FOLDER = "--dir"


class _Mount(NamedTuple):
    kind: _Kind
    source: str = ""


class Layout:
    """The mounts and symlinks of one sandbox."""

    def __init__(self, policy: SandboxPolicy) -> None:
        self.checked: list[tuple[str, str, bool]] = []
        """The mounts that a submitter chose: a source, a target, and whether it is read-only."""
        self._policy = policy
        self._links = dict(policy.links)
        self._mounts: dict[str, _Mount] = {}
        if policy.shows_machine:
            self._show_machine()
        for path in sorted(policy.read_only):
            if self._showing(path) is not _Kind.READ_ONLY:
                self.add_own(path, is_read_only=True)
        for path in policy.writable:
            kind = _Kind.DEVICE if path.startswith("/dev/") else _Kind.WRITABLE
            self._mounts[path] = _Mount(kind, path)
        self._of_the_node = set(self._mounts)

    def _show_machine(self) -> None:
        """Show everything, but not the ways to have a program run outside the sandbox."""
        self.add_own("/", is_read_only=False)
        self._mounts["/run"] = _Mount(_Kind.EMPTY)
        for path in filter(os.path.isdir, ("/boot", "/opt", "/var", *self._policy.homes)):
            self.add_own(os.path.realpath(path), is_read_only=True)
        for path in filter(os.path.isdir, _TEMPORARY):
            self.add_own(os.path.realpath(path), is_read_only=False)
        for path in all_gpu_files():
            self._mounts[path] = _Mount(_Kind.DEVICE, path)

    def add_own(self, source: str, is_read_only: bool, target: str | None = None) -> None:
        """Mount a real path that the agent chose, and that no job can change."""
        kind = _Kind.READ_ONLY if is_read_only else _Kind.WRITABLE
        self._mounts[target or source] = _Mount(kind, source)

    def add_temporary(self, directory: str) -> None:
        for target in _TEMPORARY:
            self._mounts.setdefault(target, _Mount(_Kind.WRITABLE, directory))

    def add_shared(self, is_read_only: bool) -> None:
        """Show all of the node's shared directories, for work that the agent does for a job."""
        for directory in self._policy.shared:
            # bubblewrap would fail for all of the directories if one of them had been removed.
            if os.path.isdir(directory) and not nearest(directory, self._policy.private):
                self.add_own(directory, is_read_only)

    def writable_sources(self) -> list[str]:
        return [source for kind, source in self._mounts.values() if kind is _Kind.WRITABLE]

    def add_links_to(self, path: str) -> None:
        self._links |= resolve(path).links

    def add_project(self, path: str) -> bool:
        """Let the job work in its project directory, or return False if the job may not."""
        policy, resolved = self._policy, resolve(path)
        real = resolved.real
        if policy.leads_through_private(resolved) or not os.path.isdir(real):
            return False
        if policy.shows_machine:
            # A job cannot swap a directory at the top of the home, because the home is read-only.
            for top in (real, *parents(real)):
                if os.path.dirname(top) in policy.homes and policy.may_write(top):
                    self.add_own(top, is_read_only=False)
            return bool(self._showing(real))
        if not policy.may_write(real):
            return False
        self._links |= resolved.links
        if self._showing(real) is not _Kind.WRITABLE:
            self._add_chosen(real, real, is_read_only=False)
        return True

    def add_inputs(self, paths: Iterable[str]) -> None:
        """Show paths that a submitter chose, read-only unless the job can see them anyway."""
        wanted = frozenset(self._approved(path).real for path in paths)
        while True:
            wanted = frozenset(p for p in wanted if not nearest(os.path.dirname(p), wanted))
            missing = [path for path in wanted if not self._showing(path)]
            liftable = [p for p in missing if self._policy.may_read(os.path.dirname(p))]
            if len(missing) <= MAX_MOUNTS_PER_SANDBOX or not liftable:
                break
            depth = max(path.count("/") for path in liftable)
            wanted |= {os.path.dirname(path) for path in liftable if path.count("/") == depth}
        for path in missing:
            self._add_chosen(path, path, is_read_only=True)

    def add_input_at(self, source: str, target: str) -> None:
        """Show a file that a submitter chose, at a place in the job's own directory."""
        self._add_chosen(self._approved(source).real, target, is_read_only=True)

    def add_copy(self, copy: str, original: str) -> None:
        self.add_own(copy, is_read_only=False, target=self._approved(original).real)

    def check_mounts_within(self, directory: str) -> None:
        """Have the keeper check the mounts from this directory, like those a submitter chose."""
        for target, (kind, source) in self._mounts.items():
            if source.startswith(f"{directory}/"):
                real = os.path.realpath(directory) + source.removeprefix(directory)
                self.checked.append((real, target, kind is _Kind.READ_ONLY))

    def _approved(self, path: str) -> Resolved:
        resolved = approved_input(self._policy, path)
        self._links |= resolved.links
        return resolved

    def _add_chosen(self, source: str, target: str, is_read_only: bool) -> None:
        self.add_own(source, is_read_only, target)
        self.checked.append((source, target, is_read_only))

    def _showing(self, path: str) -> _Kind | None:
        """Return the kind of the mount through which the node's own `path` is seen, if any."""
        top = nearest(path, self._mounts)
        if top == "/" and nearest(path, _MADE_ANEW):
            return None
        return self._mounts[top].kind if top and self._mounts[top].source == top else None

    def _is_in_empty(self, path: str) -> bool:
        top = nearest(path, self._mounts)
        return top is None or self._mounts[top].kind is _Kind.EMPTY

    def take_system_covers(self) -> list[str]:
        """Return the private files in /etc, which the caller must then cover itself."""
        private = self._policy.private
        files = [path for path in private if path.startswith("/etc/") and os.path.isfile(path)]
        taken = [path for path in files if self._showing(path) is _Kind.READ_ONLY]
        self._policy = self._policy._replace(private=private.difference(taken))
        return taken

    def arguments(self) -> list[str]:
        """Return bubblewrap's command line, up to the command. Call this once, at the end."""
        self._cover_private()
        self._keep_out_of_temporary()
        words, empty = [self._policy.program, *_ISOLATION], []
        if root := self._mounts.get("/"):
            words += (root.kind.value, "/", "/")
        else:
            empty.append("/")
        words += _KERNEL
        links = {link: text for link, text in self._links.items() if not self._showing(link)}
        # Left to itself, bubblewrap would make these directories closed to other accounts.
        above = {each for path in (*self._mounts, *links) for each in parents(path)}
        folders = {each: _Mount(_Kind.FOLDER) for each in above if self._is_in_empty(each)}
        # /sys has many mounts inside it, which would slow each mount that came later.
        in_order = sorted(folders | self._mounts, key=lambda path: (is_within(path, "/sys"), path))
        for target in in_order:
            kind, source = self._mounts.get(target) or folders[target]
            if target != "/":
                words += filter(None, (kind.value, source, target))
            if kind is _Kind.EMPTY:
                empty.append(target)
        for link, text in links.items():
            words += ("--symlink", text, link)
        # Otherwise a job could write to a path that is not there, and lose its file unawares.
        for target in empty:
            words += ("--remount-ro", target)
        return words

    def _cover_private(self) -> None:
        policy, guarded = self._policy, [*self._of_the_node]
        for home in policy.homes:
            is_meant_to_show = policy.shows_machine or nearest(home, policy.read_only)
            if (kind := self._showing(home)) and not is_meant_to_show and os.path.isdir(home):
                self._mounts[home] = _Mount(_Kind.EMPTY)
                for folder in filter(policy.may_write, _directories_in(home)):
                    self._mounts.setdefault(folder, _Mount(kind, folder))
                guarded.append(home)
        for path in sorted(policy.private):
            # The path was real at first, so a symlink there is a job's doing, and hides nothing.
            if self._showing(path) and os.path.exists(path) and not os.path.islink(path):
                is_folder = os.path.isdir(path)
                cover = _Mount(_Kind.EMPTY) if is_folder else _Mount(_Kind.READ_ONLY, os.devnull)
                self._mounts[path] = cover
                guarded.append(path)
        # If a job could rename a directory above a covered path, the next sandbox would cover the
        # wrong place. A mount point cannot be renamed.
        for path in guarded:
            for above in parents(path):
                if self._showing(above) is _Kind.WRITABLE:
                    self.add_own(above, is_read_only=False)

    def _keep_out_of_temporary(self) -> None:
        """Keep the directories that lead to a mount under /tmp out of the job's own /tmp."""
        for path in (*self._mounts, *self._links):
            for above in parents(path):
                top = os.path.dirname(above)
                if top in _TEMPORARY and top in self._mounts and not self._showing(top):
                    self._mounts.setdefault(above, _Mount(_Kind.EMPTY))
                    # A worker's /tmp does not exist yet, and bubblewrap makes the mount point.
                    if os.path.isabs(source := self._mounts[top].source):
                        os.makedirs(source + above[len(top) :], exist_ok=True)


def _directories_in(folder: str) -> list[str]:
    with suppress(OSError), os.scandir(folder) as listing:
        return [entry.path for entry in listing if entry.is_dir(follow_symlinks=False)]
    return []

"""Choose the paths of a batch's files.

A path is part of a job's cache key, so a job's folder is named after what the job does: its name,
its command, the paths that it reads, and the keys that can change its result. The other jobs of the
batch make no difference, unless they do exactly the same.
"""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from surefoot.client.objects.graph import Graph, Source, Task
from surefoot.client.objects.names import PLAIN_PATH, plain_name, short_hash
from surefoot.spec import urls
from surefoot.spec.paths import CHOSEN_FOLDER, LINKS_FOLDER


class ChosenPaths:
    """The folder of every task, and so the path of every file."""

    def __init__(self, graph: Graph, of_step: Callable[[Source], list[str]]) -> None:
        self._of_step = of_step
        self.ids = [""] * len(graph.nodes)
        """What tells each task's folder from those of its namesakes, by the task's index."""
        self.twin_marks: dict[Task, str] = {}
        for level in _levels(graph):
            self._choose(level)

    def _choose(self, tasks: Iterable[Task]) -> None:
        ids, first = self.ids, dict[str, Task]()
        twins: dict[str, list[Task]] = {}
        for task in tasks:
            # The task has no id yet, so the paths of its own files do not depend on one.
            id_ = short_hash(f"{task.name}\0{task.keys.identity}\0{task.identity(self._identity)}")
            ids[task.index] = id_
            if (twin := first.setdefault(id_, task)) is not task:
                twins.setdefault(id_, [twin]).append(task)
        for id_, same in twins.items():
            # Jobs that differ only in resources must not swap results when they are reordered.
            differ = len({task.keys.other for task in same}) > 1
            counts: defaultdict[str, int] = defaultdict(int)
            for task in sorted(same, key=lambda each: each.index):
                own = short_hash(id_ + task.keys.other) if differ else id_
                counts[own] += 1
                ids[task.index] = own if counts[own] == 1 else f"{own}-{counts[own]}"
                if differ or counts[own] > 1:
                    self.twin_marks[task] = f"{task.keys.other if differ else ''}{counts[own]}"

    def _identity(self, source: Source) -> str:
        if isinstance(source.maker, Task):
            return self.made(source.maker, source)
        root = source.root or source
        members = [(suffix, each.name) for suffix, each in (root.members or {}).items()]
        return repr(([urls.identity(path) for path in self.declared(source)], _unsigned(members)))

    def made(self, task: Task, source: Source) -> str:
        return f"{CHOSEN_FOLDER}/{task.name}-{self.ids[task.index]}/{source.name}"

    def declared(self, source: Source) -> list[str]:
        """List a file's paths as a step declares them. A directory ends in a slash."""
        if source.members:
            return [path for each in source.members.values() for path in self.declared(each)]
        if isinstance(source.maker, Task):
            path = self.made(source.maker, source)
            return [f"{path}/" if source.is_directory else path]
        return self._of_step(source) if source.maker else [source.name]

    def read_by(self, task: Task) -> list[str]:
        sources = dict.fromkeys(each for source in task.reads for each in source.together())
        return list(dict.fromkeys(path for each in sources for path in self.declared(each)))


class JobPaths:
    """The paths as one job's command has them.

    A path is pasted into the user's script, where it may be inside any kind of quotes. So a file
    whose own path would need quoting gets a symlink with a plain name.
    """

    __slots__ = ("_by_query", "_chosen", "_links")

    def __init__(self, chosen: ChosenPaths, reads: Sequence[str]) -> None:
        self._chosen = chosen
        self._by_query = len(reads) > 1 and urls.share_a_staged_path(reads)
        self._links: dict[str, str] = {}

    def links(self) -> Mapping[str, str]:
        return self._links

    def word(self, source: Source) -> str:
        if isinstance(source.maker, Task):
            return self._chosen.made(source.maker, source)
        root = source.root or source
        if not root.members:
            return " ".join(map(self._plain, self._chosen.declared(source)))
        suffixes = (suffix for suffix, each in root.members.items() if each is source)
        return self._root_of(root.members) + next(suffixes, "")

    def exact(self, source: Source) -> list[str]:
        if isinstance(source.maker, Task) or (source.root or source).members:
            return [self.word(source)]
        return [self.staged(path) for path in self._chosen.declared(source)]

    def staged(self, path: str) -> str:
        """Return where the job finds an input."""
        if urls.is_url(path):
            path = urls.staged_path_with_query(path) if self._by_query else urls.staged_path(path)
        path = path.rstrip("/")
        # A tool would take the first for an option, and the second for a URL or a host.
        return f"./{path}" if path[0] in "-+" or ":" in path.partition("/")[0] else path

    def _plain(self, path: str) -> str:
        if PLAIN_PATH.fullmatch(staged := self.staged(path)):
            return staged
        link = f"{LINKS_FOLDER}/{short_hash(staged)}/{plain_name(posixpath.basename(staged))}"
        self._links[link] = staged
        return link

    def _root_of(self, members: Mapping[str, Source]) -> str:
        staged = {suffix: self.staged(each.name) for suffix, each in members.items()}
        suffix, first = next(iter(staged.items()))
        root = first.removesuffix(suffix)
        if PLAIN_PATH.fullmatch(root) and all(root + s == path for s, path in staged.items()):
            return root
        name = plain_name(posixpath.basename(root) or "group")
        root = f"{LINKS_FOLDER}/{short_hash(repr(staged))}/{name}"
        self._links |= {root + suffix: path for suffix, path in staged.items()}
        return root


def _unsigned(members: list[tuple[str, str]]) -> list[tuple[str, str]]:
    return [(suffix, urls.identity(path)) for suffix, path in members]


def _levels(graph: Graph) -> Iterable[list[Task]]:
    """Group the tasks so that each comes later than the tasks whose files it reads.

    Tasks that do the same read the same files, so they are in the same level.
    """
    depths = [0] * len(graph.nodes)
    levels: defaultdict[int, list[Task]] = defaultdict(list)
    for node in graph.in_order():
        if isinstance(node, Task):
            if node.reads or node.after:
                feeders = (depths[each.index] for each in node.feeders())
                depths[node.index] = 1 + max(feeders, default=-1)
            levels[depths[node.index]].append(node)
    return (levels[depth] for depth in sorted(levels))

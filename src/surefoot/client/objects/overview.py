"""Summarise a batch that is still being built, with one row for each name."""

from collections import defaultdict
from collections.abc import Mapping

from surefoot.client.objects.graph import Graph, Node, Source, Task
from surefoot.spec.located_tree import LocatedValue


def overview(graph: Graph, steps: Mapping[str, LocatedValue]) -> list[tuple[str, str, str, str]]:
    """List each name with its number of jobs, what they wait for, and the first one's command."""
    named: defaultdict[str, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        named[node.name].append(node)
    rows = []
    for name in (*(name for name in steps if name not in named), *named):
        nodes = named.get(name, [])
        needs = ", ".join(dict.fromkeys(each.name for node in nodes for each in node.needs()))
        if nodes and isinstance(nodes[0], Task):
            rows.append((name, f"{len(nodes):,}", needs, nodes[0].shown(_label)))
            continue
        keys = steps[name].mapping() if isinstance(steps[name].value, dict) else {}
        words = keys["run"].listed() if "run" in keys else []
        jobs = "a module" if "use" in keys else "one for each item" if "each" in keys else "1"
        rows.append((name, jobs, needs, " ".join(str(word.value) for word in words)))
    return rows


def _label(source: Source) -> str:
    if source.maker:
        return f"<{source.maker.name}:{source.name}>"
    return source.name or f"<group {' '.join(source.members or ())}>"

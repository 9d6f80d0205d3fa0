"""Read a step's `each`, which lists the sources of its items."""

import os
from collections.abc import Callable, Collection, Sequence

from surefoot.errors import BadInput
from surefoot.spec import paths, sources, units
from surefoot.spec.batch_checks import check_value
from surefoot.spec.formulas import Formula
from surefoot.spec.items import Range
from surefoot.spec.limits import MAX_JOBS_PER_BATCH, MAX_WALKED_JOBS
from surefoot.spec.located_tree import LocatedValue, Problems
from surefoot.spec.placeholders import as_pattern
from surefoot.spec.ranges import Frames
from surefoot.spec.sheets.options import SHEET_KEYS, parse_options
from surefoot.spec.sources import Rows
from surefoot.spec.table_queries import Join, SheetQuery, TableQuery
from surefoot.spec.text import WORD_RULE, quoted
from surefoot.spec.workflow.model import Glob, TableFile, WorkflowStep
from surefoot.spec.workflow.scope import NOTHING, Keys, Scope
from surefoot.spec.workflow.templates import StepTemplates

_NEEDS = {
    "chunk": ("range",),
    "null": ("lines",),
    **dict.fromkeys(SHEET_KEYS, ("sheet",)),
    **dict.fromkeys(("by", "where", "join"), ("sheet", "rows")),
}


class UsedNames:
    """What a step does with its items, which decides the columns that it needs."""

    def __init__(
        self, texts: Sequence[str], names: Collection[str], formulas: Sequence[Formula]
    ) -> None:
        self.texts = texts
        self.names = {*names, *(name for each in formulas for name in each.other_names)}
        self.as_lists = {name for each in formulas for name in each.list_names}


class ItemSources:
    """Reads the sources of one step."""

    def __init__(
        self,
        scope: Scope,
        templates: StepTemplates,
        may_be_made: Callable[[str], bool],
        subject: str,
        problems: Problems,
    ) -> None:
        """`may_be_made` says whether a pattern looks like an output of another step."""
        self._scope = scope
        self._templates = templates
        self._may_be_made = may_be_made
        self._subject = subject
        self._problems = problems

    def read(self, step: WorkflowStep, each: Keys, used: UsedNames) -> None:
        for key, needed in _NEEDS.items():
            if key in each and each.keys().isdisjoint(needed):
                advice = " To choose among other items, use when." if key == "where" else ""
                self._problems.add(
                    each[key].place,
                    f"{self._subject}: {key} can be used only together with "
                    f"{' or '.join(needed)}.{advice}",
                )
        for key, entry in each.items():
            with self._problems.at(entry.place, self._subject):
                if key == "range":
                    step.sources.append(self._range(each))
                elif key == "glob":
                    step.sources.append(self._glob(entry))
                elif key == "values":
                    step.sources += (self._values(*pair) for pair in entry.mapping().items())
                elif key == "sample":
                    step.sources.append(self._sample(entry.mapping()))
                elif key == "lines":
                    null = self._scope.switch(each, "null", False, self._problems)
                    self._add_file(step, entry, TableQuery(null=null), used)
                elif key == "rows" and "sheet" in each:
                    step.sources.append(self._rows(entry))
                elif key in ("sheet", "rows") and (query := self._query(each, used)):
                    if key == "rows":
                        step.sources.append(query.read(self._rows(entry)))
                    else:
                        self._add_file(step, entry, query, used)

    def _range(self, each: Keys) -> Range:
        Frames(text := self._scope.fill(each["range"]))
        size = self._scope.fill(each["chunk"]) if "chunk" in each else None
        return Range(
            text, None if size is None else units.parse_integer(size, 1, MAX_JOBS_PER_BATCH)
        )

    def _template(self, entry: LocatedValue) -> tuple[str, str | None]:
        """Return a path with its parameters filled in, and its template if it uses items too."""
        if not self._scope.other_names(entry):
            return os.path.expanduser(self._scope.fill(entry)), None
        template = os.path.expanduser(self._templates.text(entry))
        return as_pattern(template, self._templates.params), template

    def _glob(self, entry: LocatedValue) -> Glob:
        pattern, template = self._template(entry)
        return Glob(paths.normalize_source(pattern), entry.place, template)

    def _add_file(
        self, step: WorkflowStep, entry: LocatedValue, query: TableQuery, used: UsedNames
    ) -> None:
        path, template = self._template(entry)
        pattern = paths.normalize_source(path if template else paths.escaped(path or "-"))
        source = TableFile(pattern, entry.place, template, path, query, tuple(used.texts))
        if template or self._may_be_made(pattern):
            step.sources.append(source)
        else:
            step.sources.append(source.read(step, self._scope.path_to_open(path)))

    def _values(self, name: str, listed: LocatedValue) -> Rows:
        if not self._scope.is_list(listed):
            raise BadInput(f"the values of {quoted(name)} must be a list, or a list parameter.")
        values = self._scope.texts(listed)
        if not values and listed.value:  # An empty list parameter is a choice, and not a mistake.
            return Rows((name,), [], f"the list of {name}", "value", ())
        return sources.listed_values(name, values)

    def _rows(self, entry: LocatedValue) -> Rows:
        written = [row.mapping() for row in entry.listed()]
        columns = tuple(dict.fromkeys(name for row in written for name in row))
        if not columns:
            raise BadInput("rows has no values.")
        for name in (name for name in columns if not name.isidentifier()):
            raise BadInput(f"the name {quoted(name)} in rows must be {WORD_RULE}.")
        rows = [[self._scope.fill(row[c]) if c in row else "" for c in columns] for row in written]
        return Rows(columns, rows, "rows", "row", range(1, len(rows) + 1))

    def _sample(self, keys: Keys) -> Rows:
        from surefoot.spec.random_samples import DISTRIBUTIONS, sampled

        draws = {}
        for kind in (key for key in keys if key in DISTRIBUTIONS):
            for name, entry in keys[kind].mapping().items():
                if name in draws or not name.isidentifier():
                    raise BadInput(
                        f"the name {quoted(name)} must be given once, and be {WORD_RULE}."
                    )
                try:
                    draws[name] = DISTRIBUTIONS[kind](self._scope.texts(entry))
                except BadInput as error:
                    raise BadInput(f"{kind} of {quoted(name)}: {error}") from None
        if not draws or "n" not in keys:
            raise BadInput(f"sample needs n, and one of {', '.join(DISTRIBUTIONS)}.")
        check_value(seed := self._scope.fill(keys["seed"]) if "seed" in keys else "0", "the seed")
        count = units.parse_integer(self._scope.fill(keys["n"]), 1, MAX_WALKED_JOBS)
        return sampled(count, seed, draws)

    def _query(self, each: Keys, used: UsedNames) -> TableQuery | None:
        """If a key is invalid, report it at its own line and return None."""
        before, joins = len(self._problems), {}
        own = self._sheet(each, None)
        for name, entry in each.get("join", NOTHING).mapping().items():
            with self._problems.at(entry.place, f"{self._subject}, join {quoted(name)}"):
                joins[name] = self._join(name, entry.mapping(), each, own)
        joined = {".".join(n.split(".")[:2]) for n in used.names if n.partition(".")[0] in joins}
        wanted = {name for name in used.names if "." not in name} | joined
        query = TableQuery(own, False, joins, tuple(sorted(wanted)), tuple(sorted(used.as_lists)))
        return query if len(self._problems) == before else None

    def _sheet(self, keys: Keys, path: str | None) -> SheetQuery:
        options, where = {}, None
        for key in (key for key in SHEET_KEYS if key in keys):
            with self._problems.at(keys[key].place, self._subject):
                parse_options({key: (text := self._scope.fill(keys[key]))})
                options[key] = text
        if "where" in keys:
            with self._problems.at(keys["where"].place, f"where of {self._subject}"):
                where = self._scope.formula(keys["where"])
        return SheetQuery(path, options, where, tuple(self._scope.texts(keys.get("by", NOTHING))))

    def _join(self, name: str, keys: Keys, each: Keys, own: SheetQuery) -> Join:
        if not name.isidentifier() or name in ("inputs", "outputs", "returns"):
            raise BadInput(f"the name must be {WORD_RULE}, other than inputs, outputs and returns.")
        on, path = keys.get("on", NOTHING), None
        if "sheet" in keys and keys["sheet"].value != each.get("sheet", NOTHING).value:
            path = self._scope.fill(keys["sheet"])
            if self._may_be_made(
                paths.normalize_source(paths.escaped(path))
            ) and not os.path.exists(self._scope.path_to_open(path)):
                raise BadInput(
                    f"a step makes {quoted(path)}, and a join can read such a sheet only if it is "
                    "also the step's own sheet."
                )
            path = self._scope.path_to_open(path)
        rows = self._sheet(keys, path)
        if path is None:
            rows = SheetQuery(None, own.options | rows.options, rows.where, rows.by)
        if isinstance(on.value, dict):
            columns = {mine: self._scope.fill(theirs) for mine, theirs in on.value.items()}
        else:
            columns = {column: column for column in self._scope.texts(on)}
        if not columns:
            raise BadInput("on must name the columns that are the same in both rows.")
        return Join(rows, columns, self._scope.switch(keys, "optional", False, self._problems))

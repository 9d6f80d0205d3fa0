"""Look one job up in the cache, and say why it is not there."""

from typing import NamedTuple

from surefoot.core.files import cache_key
from surefoot.ledger.drivers.base import Database, Row
from surefoot.ledger.submissions import output_key
from surefoot.protocol import codec
from surefoot.protocol.states import Miss
from surefoot.server.files.input_resolver import ResolvedJob
from surefoot.spec import paths
from surefoot.spec.text import from_bytes, quoted


class Missed(NamedTuple):
    kind: Miss
    evidence: list[str]
    recipe: cache_key.CacheKeyParts


def look_up(database: Database, job: ResolvedJob, position: int) -> int | Missed:
    """Return the id of the result that the job can take, if there is one."""
    stored, recipe = job.stored, job.recipe()
    key = recipe.key()
    if not job.outputs:  # Its key only names its checkpoint.
        return Missed(Miss.NO_CACHE, ["it declares no outputs"], recipe)
    own = database.one("job_files", step=stored.id, position=position)
    if own and own["forced"]:
        kind = Miss(own["miss"] or Miss.REDO)
        return Missed(kind, from_bytes(own["evidence"] or b"").split("\n"), recipe)
    if own and own["key"] == key:
        return int(own["result"])
    if not stored.spec.cache:
        return Missed(Miss.NO_CACHE, ["its step has cache: false"], recipe)
    if not stored.context.use_cache:
        return Missed(Miss.NO_CACHE, ["it was submitted with --no-cache"], recipe)
    if entry := database.one("cache_entry", project=stored.project, key=key):
        return int(entry["result"])
    return compared(database, job, recipe)


def compared(database: Database, job: ResolvedJob, recipe: cache_key.CacheKeyParts) -> Missed:
    """Hold a job against the one that last made its outputs."""
    before = _last_result(database, job)
    if before is None:
        return Missed(Miss.NEW, [f"nothing has made {quoted(job.outputs[0].path)} before"], recipe)
    earlier = codec.decode(before["recipe"], cache_key.CacheKeyParts)
    if job.inputs.unmade:  # A dry run cannot know them, nor the words that a pattern will give.
        recipe.inputs = earlier.inputs | recipe.inputs
        if any(map(paths.is_pattern, job.inputs.unmade)):
            recipe.command = earlier.command
    found = cache_key.differences(earlier, recipe, before["command"])
    if not found:
        found = (
            [] if job.inputs.unmade else ["the same job's result is not in this project's cache"]
        )
        return Missed(Miss.NEW, found, recipe)
    return Missed(Miss.CHANGED, found, recipe)


def _last_result(database: Database, job: ResolvedJob) -> Row:
    destination = job.stored.context.destination
    for output in job.outputs:
        if published := database.one("published", path=output_key(destination, output.path)):
            made_in = database.one("project_of_result", id=published["result"])["project"]
            if made_in == job.stored.project or not job.stored.context.is_foreign:
                return database.one("result", id=published["result"])
    return None

"""Hold the disk and the ledger against what users wrote, were told, and get by hand.

Each function yields the problems that it finds.
"""

from surefoot.spec.limits import MAX_LOSSES_PER_JOB
from tests.chaos.power.workflow import DIRECTORY, MIB, contents, digest_of, outputs_of
from tests.support.disks import shared_extents


def object_path(home, digest):
    return home / "store/objects" / digest[:2] / digest


def after_boot(user, home):
    """Check the disk as the cut left it, before any Surefoot process can repair it."""
    yield from _of_own_files(user)
    yield from _of_store(user, home)
    latest = user.latest
    if latest.exit_code == 0:
        yield from _of_published(user)
        return
    for output, expected in latest.expected.items():
        found = _without_own_files(user, contents(user.project, output))
        if found not in (expected, _without_own_files(user, latest.before[output])):
            differences = _differences(found, expected)
            yield f"{output} is neither the old output nor the new one: {differences}"


def after_batch(user, client):
    """Check a batch for which `wait` has just returned."""
    yield from _of_own_files(user)
    yield from of_ledger(user.latest, client)
    if user.latest.exit_code == 0:
        yield from _of_published(user)
        yield from _of_litter(user)


def of_ledger(submission, client):
    jobs = {job.id: job for job in client.jobs(submission.batch)}
    for shown in submission.jobs_shown.values():
        job = jobs[shown.id]
        if (job.state, job.result, job.cached_from) != (
            "succeeded",
            shown.result,
            shown.cached_from,
        ):
            yield f"{job.id} was shown as {shown}, and is now {job}"
    if submission.exit_code != 0:
        failed = [job for job in jobs.values() if job.state == "failed"]
        if not failed or not all(map(_was_lost_too_often, failed)):
            yield f"batch {submission.batch} did not succeed: {failed}"
        return
    pages = client.outputs(submission.batch, "now", 0)
    logs = {each.job: each.stdout.data for page in pages for each in page.outputs}
    for job in jobs.values():
        if job.state != "succeeded":
            yield f"{job.id} is {job.state}, in a batch that was shown as succeeded"
        elif not job.cached and submission.must_be_cached:
            yield f"{job.id} ran again, though the batch before had done the same work"
        elif not job.cached and logs.get(job.id) != b"%d\n" % job.result.id:
            yield f"the log of {job.id} is {logs.get(job.id)}, and its result is {job.result.id}"


def _was_lost_too_often(job):
    """A job is meant to fail once cuts have ended this many of its attempts."""
    return job.reason == "node_lost" and len(job.attempts) >= MAX_LOSSES_PER_JOB


def _of_published(user):
    latest = user.latest
    for output, expected in latest.expected.items():
        found = contents(user.project, output)
        found = {name: each for name, each in found.items() if name not in latest.added_meanwhile}
        if found != expected:
            differences = _differences(found, expected)
            yield f"batch {latest.batch} was shown as published, but {differences}"


def _of_litter(user):
    """A publication that was cut short must not leave its drafts in the project for good."""
    known = {*user.inputs, *user.latest.expected, "in", "stamped", ".surefoot"}
    for folder in (user.project, user.project / "in", user.project / "stamped"):
        for path in folder.iterdir():
            if str(path.relative_to(user.project)) not in known:
                yield f"{path.relative_to(user.project)} was left in the project"


def _of_own_files(user):
    for name, digest in user.inputs.items():
        if contents(user.project, name) != {name: digest}:
            yield f"the input {name} has changed"
    sizes = {size for size, _ in user.own_files.values()}
    files = (path for path in user.project.rglob("*") if path.is_file())
    present = {digest_of(path) for path in files if path.stat().st_size in sizes}
    for digest in user.own_files.keys() - present:
        yield f"what the user wrote to {user.own_files[digest][1]} is nowhere in the project"


def _of_store(user, home):
    """The store must have the outputs of each job that was shown as succeeded."""
    latest = user.latest
    if latest.exit_code == 0:
        outputs = list(latest.expected)
    else:
        jobs = latest.jobs_shown.values()
        outputs = [each for job in jobs for each in outputs_of(job.id.split("/")[1], job.values)]
    for output in outputs:
        for name, digest in latest.expected[output].items():
            path = object_path(home, digest)
            if digest != DIRECTORY and not (path.exists() and digest_of(path) == digest):
                yield f"the job that made {name} was shown as succeeded, but the store lost it"


def of_reflinks(user, home):
    """On XFS, a large published file must share its blocks with the store, yet be a file apart.

    This writes to those files, so it comes last.
    """
    files = {name: each for tree in user.latest.expected.values() for name, each in tree.items()}
    for name, digest in files.items():
        published, stored = user.project / name, object_path(home, digest)
        if digest == DIRECTORY or published.stat().st_size <= MIB:
            continue
        extents = shared_extents(published)
        is_wholly_shared = sum(length for _, length in extents) >= published.stat().st_size
        if not is_wholly_shared or extents != shared_extents(stored):
            yield f"{name} is not a reflink of its object in the store"
        with published.open("rb+") as file:
            file.write(b"written over")
        if digest_of(stored) != digest:
            yield f"writing to {name} damaged its object in the store"


def _without_own_files(user, found):
    return {name: digest for name, digest in found.items() if digest not in user.own_files}


def _differences(found, expected):
    said = [f"{name} is missing" for name in expected.keys() - found.keys()]
    said += [f"{name} should not be there" for name in found.keys() - expected.keys()]
    said += [f"{n} has the wrong bytes" for n in found if found[n] != expected.get(n, found[n])]
    return ", ".join(sorted(said))

"""Say what a redo will do, in the same words for the command line and the dashboard."""

from collections.abc import Iterable, Iterator, Sequence

from surefoot.core.model.intervals import Intervals
from surefoot.protocol.redo import DependentJobs, RedoneStep
from surefoot.spec.batch import Context, StepSpec
from surefoot.spec.modes import PublisherMode
from surefoot.spec.output_fates import Fate
from surefoot.spec.text import counted, printable

_STEPS_NAMED = 5


def numbers_in_words(runs: Iterable[range]) -> str:
    """Write some runs of numbers in ascending order, as in `1-10, 21-29x2, 35`."""
    consecutive, terms = Intervals(), set()
    for run in runs:
        low, high = sorted((run[0], run[-1]))
        if high - low < len(run):
            consecutive.add(range(low, high + 1))
        else:
            terms.add((low, f"{low}-{high}x{abs(run.step)}"))
    for run in consecutive:
        terms.add((run[0], f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0])))
    return ", ".join(text for _, text in sorted(terms))


def about_chunks(steps: Iterable[RedoneStep]) -> Iterator[str]:
    for step in steps:
        if step.is_chunked:
            chunks = "the whole chunk runs" if step.jobs == 1 else f"{step.jobs:,} whole chunks run"
            frames = f": frames {step.numbers}" if step.numbers else ""
            yield f"Each job of {step.address} makes a chunk of frames, so {chunks} again{frames}."


def about_dependants(dependants: Sequence[DependentJobs]) -> Iterator[str]:
    if ended := sum(each.ended for each in dependants):
        yield (
            f"Surefoot then checks {counted(ended, 'dependent job')} again. A dependent job runs "
            "again if its inputs have changed, or if its result is not in the cache."
        )
    if running := sum(each.running for each in dependants):
        yield (
            f"The redo stops {counted(running, 'dependent job')} that "
            f"{'is' if running == 1 else 'are'} running, to start again with the new outputs."
        )


def about_old_outputs(steps: Iterable[StepSpec]) -> Iterator[str]:
    if any(spec.outputs for spec in steps):
        yield (
            "The jobs' current outputs can no longer be viewed or downloaded once the redo starts, "
            "even if a job then fails."
        )


def about_temporary_inputs(producers: Iterable[StepSpec]) -> Iterator[str]:
    names = [
        spec.name
        for spec in producers
        if any(Fate.of(output) is Fate.TEMPORARY for output in spec.outputs)
    ]
    if names:
        yield (
            f"If these jobs read temporary outputs that have been dropped, jobs of {_named(names)} "
            "run again first to make those files."
        )


def _named(steps: Sequence[str]) -> str:
    named = ", ".join(steps[:_STEPS_NAMED])
    if others := steps[_STEPS_NAMED:]:
        named += f" and {counted(len(others), 'other step')}"
    return named


def about_publishing(steps: Iterable[tuple[StepSpec, Context]]) -> Iterator[str]:
    places = {
        (printable(context.destination), context.publisher): None
        for spec, context in steps
        if any(Fate.of(output) is Fate.PUBLISHED for output in spec.outputs)
    }
    for place, publisher in places:
        if publisher is PublisherMode.CLIENT:
            yield (
                f"You can download the new outputs, but {place} on the submitter's computer keeps "
                "the old files until the submitter's surefoot run or surefoot wait updates them."
            )
        else:
            yield f"The new outputs replace the published files in {place}."


def about_inputs(steps: Sequence[StepSpec]) -> Iterator[str]:
    if any(spec.inputs for spec in steps if spec.workdir.is_own):
        yield (
            "The jobs read their declared inputs as they were at submission, so a change made "
            "since then is not used. A job fails if an input has changed and Surefoot has no copy "
            "of the old version. To use changed inputs, submit the work again."
        )
    if names := [spec.name for spec in steps if not spec.workdir.is_own]:
        yield (
            f"The jobs of {_named(names)} declare no outputs, so they read files as the files are "
            "now, and not as they were at submission."
        )
    if names := [spec.name for spec in steps if spec.workdir.is_own and not spec.inputs]:
        yield (
            f"The jobs of {_named(names)} declare no inputs. They run the command as it was "
            "submitted, and any file that the command opens is read as it is now."
        )

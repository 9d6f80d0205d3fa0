"""Suggest a step's CPU and memory requests from what its successful attempts used."""

from collections.abc import Iterator

from surefoot.protocol.resources import cpus_in_words
from surefoot.protocol.usage import Advice, Amounts
from surefoot.spec.settings import Settings
from surefoot.spec.units import format_bytes, format_cpus

_MEGABYTE, _GIGABYTE = 1 << 20, 1 << 30
_WORTH_SAVING_BYTES = 256 * _MEGABYTE
# There is no CPU advice for jobs shorter than this, because their CPU use is mostly start-up.
_SHORTEST_MILLISECONDS = 1000


def _rounded_up(amount: int, unit: int) -> int:
    return -(-amount // unit) * unit


def advise(step: str, settings: Settings, used: Amounts) -> Iterator[Advice]:
    asked, peak = settings.memory_bytes, used.peak_memory_bytes
    enough = _rounded_up(peak * 5 // 4, _GIGABYTE // 2 if peak > _GIGABYTE else 64 * _MEGABYTE)
    is_wasteful = asked and asked >= max(2 * peak, enough + _WORTH_SAVING_BYTES)
    is_tight = peak > (asked * 9 // 10 if asked else _GIGABYTE)
    if peak and (is_wasteful or is_tight) and "memory" not in settings.per_job:
        request = (
            f"asked for {format_bytes(asked)} of memory" if asked else "did not ask for memory"
        )
        message = (
            f"{request}, and used up to {format_bytes(peak)}: try --memory {format_bytes(enough)}"
        )
        yield Advice(step, "memory", asked, peak, enough, message)

    is_measurable = used.count and used.milliseconds >= used.count * _SHORTEST_MILLISECONDS
    if is_measurable and "cpus" not in settings.per_job:
        held, busy = settings.millicpus, 1000 * used.used_cpu_milliseconds // used.milliseconds
        enough = max(1000, _rounded_up(busy - 100, 1000))
        if (enough < held and 2 * busy < held) or (enough > held and 2 * busy > 3 * held):
            message = (
                f"asked for {cpus_in_words(held)}, and used {busy / 1000:.1f} on average: "
                f"try --cpus {format_cpus(enough)}"
            )
            yield Advice(step, "cpus", held, busy, enough, message)

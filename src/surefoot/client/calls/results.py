"""Wait for some calls of a submitted batch, and return their values."""

import time
import warnings
from collections.abc import Mapping
from typing import Any

from surefoot.client.api import Client, format_why
from surefoot.client.calls import outcomes
from surefoot.errors import BadInput, NotFound
from surefoot.protocol.addresses import parse_address
from surefoot.protocol.calls import AwaitedStep
from surefoot.protocol.states import JobState
from surefoot.spec.edges import runs_of

_POLL_SECONDS = 5.0


def calls_at(client: Client, address: str) -> dict[str, range]:
    """Return the positions that an address covers in each of its steps."""
    steps, number = client.wait(address, 0).steps, parse_address(address).job
    if number is not None:
        return {steps[0].name: range(number - 1, number)}
    return {step.name: range(step.total) for step in steps}


def warn_of_obstacles(client: Client, batch: str, warned: set[str]) -> None:
    """Say why jobs cannot start, unless the message is in `warned` already."""
    for obstacle in client.wait(batch, 0).obstacles:
        if obstacle.message not in warned:
            warned.add(obstacle.message)
            warnings.warn(format_why(obstacle), stacklevel=1)


def values_of(
    client: Client, batch: int, wanted: Mapping[str, range], timeout: float | None
) -> list[Any]:
    """Return the values in order. Raise the exception of the first call that is seen to fail."""
    deadline = None if timeout is None else time.monotonic() + timeout
    pending = {step: set(positions) for step, positions in wanted.items()}
    values: dict[tuple[str, int], Any] = {}
    warned: set[str] = set()
    while pending := {step: positions for step, positions in pending.items() if positions}:
        seconds = _POLL_SECONDS
        if deadline is not None:
            seconds = max(0.0, min(seconds, deadline - time.monotonic()))
        awaited = {
            step: AwaitedStep([(run.start, run.stop) for run in runs_of(positions)])
            for step, positions in pending.items()
        }
        news, had = outcomes.ask_for_news(client, batch, awaited, seconds).steps, len(values)
        for step, positions in pending.items():
            if step not in news or news[step].total < wanted[step].stop:
                raise NotFound(f"batch {batch} no longer has all the calls of the step {step}.")
            for ended in news[step].unsuccessful:
                address = f"{batch}/{step}/{ended.position + 1}"
                if ended.state is JobState.SUCCEEDED:
                    raise BadInput(f"{batch}/{step} runs commands, so its jobs have no result.")
                raise outcomes.failure_of(client, address, ended.raised)
            for position, piece in news[step].values:
                address = f"{batch}/{step}/{position + 1}"
                values[step, position] = outcomes.value_of(client, address, piece)
                positions.discard(position)
        if len(values) > had:
            continue
        if deadline is not None and time.monotonic() >= deadline:
            step, positions = next(iter(pending.items()))
            address = f"{batch}/{step}/{min(positions) + 1}"
            why = format_why(client.why(address))
            raise TimeoutError(f"{address} has not ended after {timeout} seconds. {why}")
        warn_of_obstacles(client, str(batch), warned)
    return [values[step, position] for step, positions in wanted.items() for position in positions]

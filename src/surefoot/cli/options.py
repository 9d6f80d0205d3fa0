"""Options and arguments that several commands share."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import click

from surefoot.client.api import Client
from surefoot.errors import SurefootError

F = TypeVar("F", bound=Callable[..., Any])
json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON, and nothing else.")


def _complete_address(_ctx: click.Context, _param: click.Parameter, typed: str) -> list[str]:
    addresses = ["last"]
    with suppress(SurefootError):  # Pressing Tab never starts a server.
        client = Client(may_start=False)
        batch, slash, _ = typed.partition("/")
        if slash:
            addresses = [f"{batch}/{step.name}" for step in client.wait(batch, 0, 2).steps]
        else:
            addresses += (status.address for status in client.batches(50))
    return [address for address in addresses if address.startswith(typed)]


def address_argument(required: bool = True) -> Callable[[F], F]:
    return click.argument("address", required=required, shell_complete=_complete_address)

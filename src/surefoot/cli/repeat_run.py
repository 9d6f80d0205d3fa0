"""Repeat a batch's `surefoot run` command, in a separate process that the server starts.

The process reads a `RepeatRequest` from stdin, and writes a `Receipt` to stdout. Its argument is
the home.
"""

import os
import sys

import click

from surefoot.cli.run import draft_of, run
from surefoot.client.api import Client
from surefoot.client.server_choice import use_own_server
from surefoot.errors import SurefootError
from surefoot.home import Home
from surefoot.protocol import codec
from surefoot.protocol.retries import RepeatRequest
from surefoot.protocol.views import Receipt
from surefoot.spec.modes import PublisherMode
from surefoot.spec.text import quoted, to_bytes


def repeat(home: Home, asked: RepeatRequest) -> Receipt:
    context, command_line = asked.context, asked.context.command_line
    assert command_line
    os.chdir(to_bytes(command_line.directory))
    os.umask(context.umask)
    os.environb.clear()
    os.environb.update({to_bytes(k): to_bytes(v) for k, v in context.environment.items()})
    use_own_server()
    arguments = [os.fsdecode(to_bytes(each)) for each in command_line.arguments]
    parsed = run.make_context("run", arguments)
    options = parsed.params | {
        "project": asked.project,
        "after": [str(batch) for batch in asked.after],  # `last` is another batch by now.
        "key": None,  # The key would only find the old batch.
        "paused": False,
        "solve_again": False,  # That would change the packages, and the user's lock file.
    }
    draft = draft_of(Client(home, may_start=False), parsed.meta, options, command_line)
    warnings = draft.warnings()
    receipt = draft.submit(asked.idempotency_key)
    receipt.warnings = warnings
    if context.publisher is PublisherMode.CLIENT:
        receipt.warnings.append(
            f"no node can write to {context.destination}, so download the outputs from the batch's "
            "results."
        )
    return receipt


if __name__ == "__main__":
    try:
        request = codec.decode(sys.stdin.buffer.read(), RepeatRequest)
        sys.stdout.buffer.write(codec.encode(repeat(Home(sys.argv[1]), request)))
    except (SurefootError, click.UsageError) as error:
        sys.stderr.buffer.write(to_bytes(str(error)))
        sys.exit(error.exit_status if isinstance(error, SurefootError) else error.exit_code)
    except OSError as error:
        sys.exit(f"{quoted(os.fsdecode(error.filename or ''), 300)}: {error.strerror}.")

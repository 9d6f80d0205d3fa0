"""Dispatch to a command, and turn its errors into a message and an exit status."""

import importlib
import os
import signal
import sys
from contextlib import suppress

import click

from surefoot.errors import INTERRUPTED, SurefootError, Unavailable
from surefoot.version import VERSION

_MODULES = {
    "run": ("run",),
    "status": ("status", "jobs", "history", "why", "nodes"),
    "wait_logs": ("wait", "logs"),
    "control": ("cancel", "pause", "resume", "retry", "redo", "skip", "omit"),
    "files": ("get", "debug"),
    "export": ("export",),
    "workflows": ("graph", "schema", "convert"),
    "lock": ("lock",),
    "dashboard": ("ui", "report", "workflow"),
    "settings": ("set",),
    "move": ("move",),
    "nodes": ("node", "token"),
    "login": ("login", "logout"),
    "pools": ("pool",),
    "projects": ("project",),
    "named_limits": ("limit",),
    "users": ("user",),
    "secrets": ("secret",),
    "notify": ("notify",),
    "usage": ("usage", "price"),
    "schedules": ("schedule",),
    "maintenance": ("audit", "gc", "backup"),
    "server": ("server",),
    "restore": ("restore",),
    "agent": ("agent",),
    "service": ("service",),
    "doctor": ("doctor",),
    "completion": ("completion",),
}
_COMMANDS = {command: module for module, commands in _MODULES.items() for command in commands}
_SERVICES = ("server", "agent")


class _LazyGroup(click.Group):
    """The top-level command, which imports a subcommand's module only when it is needed."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            from surefoot.spec.text import near_miss

            if (likely := near_miss(cmd_name, _COMMANDS)) and not ctx.resilient_parsing:
                ctx.fail(f"No such command {cmd_name!r}. Did you mean {likely!r}?")
            return None
        module = importlib.import_module(f"surefoot.cli.{_COMMANDS[cmd_name]}")
        commands = (value for value in vars(module).values() if isinstance(value, click.Command))
        return next(command for command in commands if command.name == cmd_name)

    def invoke(self, ctx: click.Context) -> object:
        # Catch these errors here, because click would give them its own exit statuses.
        try:
            try:
                return super().invoke(ctx)
            finally:
                sys.stdout.flush()
        except BrokenPipeError:
            _discard_output()
            sys.exit(128 + signal.SIGPIPE)
        except KeyboardInterrupt:
            sys.exit(INTERRUPTED)
        except SurefootError as error:
            print(f"surefoot: {error}", file=sys.stderr)
            sys.exit(error.exit_status)
        except OSError as error:
            with suppress(OSError):
                place = error.filename or (_is_output_stuck() and "standard output")
                where = f" ({place})" if place else ""
                print(f"surefoot: {error.strerror or error}{where}.", file=sys.stderr, flush=True)
            _discard_output()
            sys.exit(Unavailable.exit_status if ctx.invoked_subcommand in _SERVICES else 1)


def _is_output_stuck() -> bool:
    try:
        sys.stdout.flush()
    except OSError:
        return True
    return False


def _discard_output() -> None:
    """Redirect output to /dev/null, so that Python's final flush does not fail again."""
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for descriptor in (1, 2):
        os.dup2(nowhere, descriptor)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, message="surefoot %(version)s")
def cli() -> None:
    """Batch compute that never loses track of a job.

    \b
    surefoot run --glob 'logs/*.txt' -- gzip -k {}
    surefoot why last

    An ADDRESS is a batch (12, or last), a step (12/main) or a job (12/main/7).
    """

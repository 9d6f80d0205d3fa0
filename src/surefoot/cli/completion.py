"""The `completion` command."""

import click
from click.shell_completion import get_completion_class


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print a shell completion script.

    The script completes commands, flags and addresses. To load it:

    \b
    bash, zsh:  eval "$(surefoot completion bash)"
    fish:       surefoot completion fish | source
    """
    kind = get_completion_class(shell)
    assert kind
    print(kind(ctx.find_root().command, {}, "surefoot", "_SUREFOOT_COMPLETE").source())

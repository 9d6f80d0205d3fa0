"""List what programs may rely on: Python names, commands, flags, routes and JSON fields."""

import inspect

import click

import surefoot
from surefoot import engines, hail
from surefoot.cli.dispatch import cli
from surefoot.protocol import states


def _python(owner, names, path):
    for name in (each for each in names if not each.startswith("_")):
        yield (here := f"{path}.{name}")
        value = getattr(owner, name)
        if inspect.isclass(value) and inspect.ismodule(owner):
            own = (each for each in value.__mro__ if each.__module__.startswith("surefoot"))
            yield from _python(value, [key for each in own for key in vars(each)], here)
            value = value.__init__
        if inspect.isfunction(value):
            for at, each in enumerate(inspect.signature(value).parameters.values()):
                forms = {each.KEYWORD_ONLY: each.name, each.VAR_KEYWORD: f"**{each.name}"}
                yield f"{here}({forms.get(each.kind, f'{each.name} at {at}')})"


def _commands(command, path):
    yield path
    shown = (each for each in command.params if isinstance(each, click.Option) and not each.hidden)
    yield from (f"{path} {flag}" for each in shown for flag in (*each.opts, *each.secondary_opts))
    if isinstance(command, click.Group):
        for name in command.list_commands(context := click.Context(command)):
            yield from _commands(command.get_command(context, name), f"{path} {name}")


def _http(openapi):
    for path, methods in openapi["paths"].items():
        for method, operation in methods.items():
            yield (route := f"{method.upper()} {path}")
            yield from (f"{route} {each['name']}" for each in operation.get("parameters", ()))
    for name, schema in openapi["components"]["schemas"].items():
        yield from (f"json {name}.{field}" for field in schema.get("properties", ()))


def surface(sf):
    openapi = sf.client.connection.get("/v1/openapi.json", dict, None)
    codes = (states.Reason, states.JobState, states.BatchState, states.NodeState)
    return {
        *_python(surefoot, surefoot.__all__, "surefoot"),
        *_python(engines, engines.__all__, "surefoot.engines"),
        *(f"surefoot.hail.{name}" for name in hail.__all__),  # Their values need Hail.
        *_commands(cli, "surefoot"),
        *_http(openapi),
        *(f"{kind.__name__} {each}" for kind in codes for each in kind),
    }

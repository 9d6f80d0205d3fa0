"""Render the HTML templates. Every value is escaped unless it is `Markup`."""

from functools import cache
from importlib.resources import files

import jinja2
from markupsafe import Markup

from surefoot.protocol.states import NOTES_IN_WORDS
from surefoot.spec import form_paths, returns, text, units
from surefoot.version import VERSION
from surefoot.web import charts, formatting, links, next_steps


@cache
def static(name: str) -> bytes:
    return (files("surefoot.web") / "static" / name).read_bytes()


def _shown(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return formatting.plain(value)
    return "" if value is None else value


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("surefoot.web"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals |= {
        "charts": charts,
        "version": VERSION,
        "notes_in_words": NOTES_IN_WORDS,
        "states": formatting.ORDER,
    }
    environment.filters |= {
        "number": "{:,}".format,
        "counted": text.counted,
        "shortened": text.shortened,
        "bytes": units.format_bytes,
        "cpus": units.format_cpus,
        "seconds": units.format_seconds,
        "file_name": formatting.file_name,
        "sentence": links.linked_sentence,
        "without_command": next_steps.without_command,
        "linked": links.linked,
        "mention": links.mention,
        "next_step": next_steps.next_step,
        "split_advice": next_steps.split_advice,
        "address_in_words": formatting.address_in_words,
        "groups": formatting.groups,
        "moment": formatting.moment,
        "money": formatting.money,
        "omission_in_words": formatting.omission_in_words,
        "percent": returns.format_progress,
        "rate": formatting.rate,
        "reason_in_words": formatting.reason_in_words,
        "tally": formatting.tally,
        "upload_name": form_paths.upload_name,
        "values": formatting.values,
    }
    return environment


def render(template: str, /, **values: object) -> bytes:
    page = _environment().get_template(f"{template}.html").render(values)
    return page.encode("utf-8", "backslashreplace")

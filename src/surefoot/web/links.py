"""Turn the batches, nodes, pools, projects and users that a page mentions into links.

Templates cannot wait for the API, so this takes two passes. A template first marks each mention.
The dashboard then asks the API which of them the reader can open, and links only those. A report
has no links. Users' text is escaped, so it cannot contain a mark.
"""

import re
from collections.abc import Container
from urllib.parse import quote, urlencode

from markupsafe import Markup, escape

from surefoot.protocol.mentions import MentionKind
from surefoot.web.formatting import capitalised, plain
from surefoot.web.next_steps import for_a_browser

_NAME = r"[\w.@+~-]*\w"
_MENTION = re.compile(
    r"(?<![\w/.=~@-])(?:"
    r"(?P<address>[0-9]+/[\w.-]*\w(?:/-?[0-9]+)?)"
    r"|[Bb]atch (?P<batch>[0-9]+)"
    rf"|[Pp]ool (?P<pool>{_NAME})|[Pp]roject (?P<project>{_NAME})|[Uu]ser (?P<user>{_NAME})"
    r"|(?P<node>[\w.-]{1,100}-(?:[0-9a-f]{8}|[0-9a-f]{6}-[0-9]+))"
    r")(?![\w/-]|\.\w)",
    re.ASCII,
)
# What a sentence quotes from a user, a job or an engine. It may look like a mention, but is not.
_QUOTATION = re.compile(
    r'("[^"\n]*"'
    r"|(?:^stderr:|^the (?:command|call) is|\b(?:it|has) returned|engine says:|last try failed:"
    r"|\w(?:Error|Exception):) .*)",
    re.DOTALL,
)
_KINDS: dict[str, MentionKind] = {
    "address": "address",
    "batch": "address",
    "node": "node",
    "pool": "pool",
    "project": "project",
    "user": "user",
}
_MARK = re.compile(rb'<a data-mention="([^"]*)">([^<]*)</a>')


def mention(name: object, kind: MentionKind) -> Markup:
    """Mark a name whose kind is known."""
    text = str(name)
    if not re.fullmatch(r"[\w./@+~-]+", text, re.ASCII):
        return escape(plain(text))
    return Markup('<a data-mention="{}:{}">{}</a>').format(kind, text, text)


def linked(sentence: str) -> Markup:
    """Escape one of the server's sentences, word it for a browser, and mark its mentions."""
    pieces = _QUOTATION.split(plain(sentence))
    return Markup().join(
        piece if at % 2 else _marked(for_a_browser(piece)) for at, piece in enumerate(pieces)
    )


def linked_sentence(sentence: str) -> Markup:
    """Do what `linked` does, for a sentence that stands alone."""
    return linked(capitalised(sentence))


def _marked(text: str) -> Markup:
    pieces: list[str] = []
    end = 0
    for found in _MENTION.finditer(text):
        group = found.lastgroup or ""
        pieces += text[end : found.start(group)], mention(found[group], _KINDS[group])
        end = found.end()
    return Markup().join((*pieces, text[end:]))


def mentions_in(page: bytes) -> list[str]:
    return list(dict.fromkeys(found[1].decode() for found in _MARK.finditer(page)))


def with_links(page: bytes, visible: Container[str], own_path: str = "") -> bytes:
    """Link the `visible` mentions, except the page's own subject. The rest become plain text."""

    def replace(found: re.Match[bytes]) -> bytes:
        mentioned = found[1].decode()
        if mentioned not in visible or (path := _path_of(mentioned)) == own_path:
            return found[2]
        return b'<a class="mention" href="%b">%b</a>' % (path.encode(), found[2])

    return _MARK.sub(replace, page)


def _path_of(mentioned: str) -> str:
    kind, _, name = mentioned.partition(":")
    return {
        "address": f"/ui/b/{name}",
        "node": f"/ui/nodes/{name}",
        "pool": f"/ui/pools/{name}",
        "project": f"/ui/projects#project-{quote(name)}",
        "user": f"/ui/?{urlencode({'owner': name})}",
    }[kind]

"""API types for asking which of the things that a page mentions the caller can open."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

MentionKind = Literal["address", "node", "pool", "project", "user"]
MOST_MENTIONS = 500


class MentionQuery(msgspec.Struct, forbid_unknown_fields=True):
    """The things to look for."""

    names: Annotated[str, Meta(pattern=r"\A[ -~]*\Z")] = ""
    """Words such as `address:12/main` or `pool:gpu`, with spaces between them."""

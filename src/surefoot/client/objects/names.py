"""Make the names of files safe to paste into a shell script, inside any kind of quotes."""

import re
from hashlib import sha256

from surefoot.client.objects.marks import refuse_marks
from surefoot.errors import BadInput
from surefoot.spec.located_tree import Place
from surefoot.spec.text import quoted

_PLAIN_NAME = re.compile(r"(?!\.\.?\Z)[\w.+-]{1,200}", re.ASCII)
_SUFFIX = re.compile(r"[\w.+-]{0,50}(/(?!\.\.?\Z)[\w.+-]{1,200})?", re.ASCII)
_KEPT_CHARACTERS = 100
PLAIN_PATH = re.compile(r"[\w./+:-]+")


def short_hash(text: str) -> str:
    return sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:12]


def plain_name(name: str) -> str:
    """Return a name that needs no quoting. It keeps its extension, which tools may look at."""
    if _PLAIN_NAME.fullmatch(name):
        return name
    kept = re.sub(r"[^\w.+-]", "_", name[-_KEPT_CHARACTERS:], flags=re.ASCII)
    return f"{short_hash(name)}-{kept}"


def checked_name(name: object, place: Place) -> str:
    if not isinstance(name, str) or not name:
        raise BadInput(f"{place}: a file's name must be text that is not empty, but is {name!r}.")
    refuse_marks(name, place, "a file cannot be part of another file's name")
    return plain_name(name)


def check_suffixes(suffixes: tuple[object, ...], place: Place) -> None:
    if not suffixes:
        raise BadInput(f'{place}: a group needs suffixes, such as ".bam" and ".bam.bai".')
    for suffix in suffixes:
        if not isinstance(suffix, str) or not _SUFFIX.fullmatch(suffix):
            raise BadInput(
                f"{place}: {quoted(str(suffix))} cannot be a suffix. Use letters, digits and the "
                'characters . _ + -, as in ".bam.bai".'
            )
        refuse_marks(suffix, place, "a file cannot be part of a suffix")
    if len(set(suffixes)) < len(suffixes):
        raise BadInput(f"{place}: the group has the same suffix twice.")

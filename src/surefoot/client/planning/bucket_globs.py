"""Expand the globs that are URLs, with the submitter's own credentials."""

import os

from surefoot.errors import BadInput, Unavailable
from surefoot.spec import url_access, urls
from surefoot.spec.batch import StepSpec
from surefoot.spec.modes import SubmitterMode
from surefoot.spec.placeholders import fill_in, names_in
from surefoot.spec.sources import Rows, glob_rows
from surefoot.spec.text import quoted, to_bytes


class BucketGlobs:
    """Lists each pattern once, however many steps use it and however often they are laid out."""

    def __init__(self) -> None:
        self._found: dict[tuple[object, ...], list[str]] = {}

    def rows(self, pattern: str, step: StepSpec) -> Rows:
        stated = {n: fill_in(text, step.params) for n, text in url_access.select(step.env).items()}
        stated = {name: text for name, text in stated.items() if not names_in(text)}
        key = (pattern, *sorted(stated.items()))
        if key not in self._found:
            self._found[key] = _list(pattern, stated, step)
        return glob_rows(pattern, self._found[key])


def _list(pattern: str, stated: dict[str, str], step: StepSpec) -> list[str]:
    from surefoot.storage.schemes import storage_for  # Most submissions have no such glob.

    # This process is the submitter's, so its profiles are theirs even if the server is remote.
    variables = url_access.of_job(os.environ, SubmitterMode.LOCAL, stated)
    try:
        return sorted(storage_for(urls.validate(pattern), variables).glob(pattern), key=to_bytes)
    except (OSError, ValueError, Unavailable) as error:
        cause = str(getattr(error, "strerror", None) or error).rstrip(".")
        secrets = url_access.names_among(step.settings.secrets)
        lacking = [name for name in secrets if name not in variables]
        if lacking and isinstance(error, OSError):
            cause = (
                f"{cause.partition('. Next: ')[0]}. A glob is listed by this command, which cannot "
                f"read secrets. Next: also export {' and '.join(lacking)} in this shell"
            )
        raise BadInput(f"cannot list {quoted(urls.shown(pattern), 300)}: {cause}.") from None

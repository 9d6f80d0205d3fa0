"""The id of a cause, which is a group of jobs that did not succeed for the same reason."""

import re
from typing import NamedTuple

from surefoot.errors import BadInput
from surefoot.protocol.states import Reason
from surefoot.spec.text import quoted

WITH_CODES = (Reason.EXIT_CODE, Reason.SIGNAL)
NO_ERROR_MESSAGE = 0
_ID = re.compile(r"([a-z_]+)(?:-([0-9a-f]{1,15}))?(?:-([0-9a-f]{1,15}))?")


class CauseId(NamedTuple):
    """Selects unsuccessful jobs. A field that is None matches every job."""

    reason: Reason
    code: int | None = None
    """The exit code or the signal, for the reasons in `WITH_CODES`."""
    error: int | None = None
    """The id of a kind of error message, or `NO_ERROR_MESSAGE`."""

    def __str__(self) -> str:
        code = "" if self.code is None else f"-{self.code}"
        error = "" if self.error is None else f"-{self.error:x}"
        return f"{self.reason}{code}{error}"

    def matches(self, reason: Reason | None, code: int | None, error: int) -> bool:
        is_same_code = self.code in (None, code or 0)
        return reason is self.reason and is_same_code and self.error in (None, error)


def parse_cause(text: str) -> CauseId:
    """Read an id such as `timeout`, `exit_code-1` or `exit_code-1-3f9a71c0d2`."""
    match = _ID.fullmatch(text)
    if match and match[1] in set(Reason):
        reason, second, third = Reason(match[1]), match[2], match[3]
        if reason not in WITH_CODES and third is None:
            return CauseId(reason, None, int(second, 16) if second else None)
        if reason in WITH_CODES and (second or "0").isdigit():
            return CauseId(
                reason, int(second) if second else None, int(third, 16) if third else None
            )
    raise BadInput(
        f"{quoted(text)} is not the id of a cause. An id is like timeout, exit_code-1 or "
        "exit_code-1-3f9a71c0d2, and a batch's status gives the id of each of its causes."
    )

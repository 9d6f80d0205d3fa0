"""Notice a file object in a text where it would never be replaced by its path."""

import re

from surefoot.errors import BadInput
from surefoot.spec.located_tree import LocatedValue, Place

MARK = "__surefoot_file_"
"""How the text of a file object starts. JSON, `repr` and shell quoting all leave it as it is."""
_REPR = re.compile(r"<surefoot\.(File|FileGroup|Outputs|Job|Step|Call) [^>]*>")


def refuse_displayed_objects(text: str, place: Place) -> None:
    if shown := "<surefoot." in text and _REPR.search(text):
        advice = 'For a list of files, write " ".join(files).'
        if shown[1] == "Call":
            advice = (
                "For a file that holds a call's value, write call.as_file(). To give the value to "
                "a function, pass the call itself."
            )
        raise BadInput(
            f"{place}: the text contains {shown[0]}, which is how Python displays an object. "
            f"{advice}"
        )


def refuse_marks(text: str, place: Place, problem: str) -> None:
    refuse_displayed_objects(text, place)
    if MARK in text.lower():
        raise BadInput(
            f"{place}: {problem}. A file has no path until the batch is planned, so it can be used "
            "only in job.run(), in batch.publish(), as a whole argument of a call, and as one of a "
            "step's inputs."
        )


def refuse_marks_in(entry: LocatedValue, subject: str) -> None:
    value, place = entry
    if isinstance(value, str):
        refuse_marks(value, place, f"a file cannot be part of {subject}")
    elif isinstance(value, dict):
        refuse_marks(" ".join(value), place, f"a file cannot be part of {subject}")
        for each in value.values():
            refuse_marks_in(each, subject)
    else:
        for each in value or ():
            refuse_marks_in(each, subject)

"""The names in an archive of results."""

import pytest

from surefoot.core.files.result_archives import ArchiveNames, shortfall
from surefoot.protocol.views import Counts


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("frames/Zoë 12:30.png", "frames/Zoë 12:30.png"),
        ("..\\..\\evil", "..%5C..%5Cevil"),
        ("C:/evil", "C%3A/evil"),
        ("new\nline", "new%0Aline"),
        ("latin\udce9", "latin%E9"),
    ],
)
def test_a_name_is_kept_unless_it_could_escape_or_fail_to_encode(path, name):
    assert ArchiveNames().choose(path, "1/a/1") == name


def test_no_member_can_overwrite_another():
    names = ArchiveNames()
    paths = ["d/", "d/x", "d/", "d/x", "d", "d/x/y", "d/x", "a%5C", "a\\"]
    assert [names.choose(path, "1/b/2") for path in paths] == [
        "d/",
        "d/x",
        None,
        "other-versions/1/b/2/d/x",
        "other-versions-2/1/b/2/d",
        "other-versions-3/1/b/2/d/x/y",
        "other-versions-4/1/b/2/d/x",
        "a%5C",
        "other-versions/1/b/2/a%5C",
    ]


def test_only_jobs_that_succeeded_or_were_omitted_leave_the_results_whole():
    assert shortfall(Counts(succeeded=3, omitted=2)) is None
    assert shortfall(Counts(waiting=1, running=1, failed=1, cancelled=2, skipped=1)) == (
        "2 jobs have not ended, 1 job has failed, 2 jobs were cancelled, 1 job was skipped"
    )

import re
from pathlib import Path

import pytest

import surefoot
from surefoot.protocol import codec
from surefoot.spec.batch import Context, StepSpec
from surefoot.spec.files import FileEntry
from surefoot.spec.modes import PublisherMode, SubmitterMode, WorkdirMode

OUTPUTS = (FileEntry("out"),)


@pytest.mark.parametrize(
    ("fields", "mode"),
    [
        ({}, WorkdirMode.PROJECT_OR_SCRATCH),
        ({"needs_project": True}, WorkdirMode.PROJECT),
        ({"is_staged": True}, WorkdirMode.OWN),
        ({"outputs": OUTPUTS}, WorkdirMode.OWN),
        ({"checkpoint": "state"}, WorkdirMode.OWN),
        ({"task_images": ("alpine",)}, WorkdirMode.OWN),
        ({"outputs": OUTPUTS, "needs_project": True}, WorkdirMode.OWN_NEAR_PROJECT),
    ],
)
def test_a_steps_workdir_follows_from_its_stored_fields(fields, mode):
    assert StepSpec(name="main", run="true", **fields).workdir is mode


def test_a_contexts_modes_follow_from_the_released_field_names():
    stored = b'{"directory": "/", "environment": {}, "is_foreign": true, "client_publishes": true}'
    remote, plain = codec.decode(stored, Context), Context(directory="/", environment={})
    assert (remote.submitter, remote.publisher) == (SubmitterMode.REMOTE, PublisherMode.CLIENT)
    assert (plain.submitter, plain.publisher) == (SubmitterMode.LOCAL, PublisherMode.NODE)


def test_only_the_modes_and_the_agents_plan_read_the_stored_flags():
    flag = re.compile(
        r"\.(is_staged|needs_project|reads_outside|client_publishes)\b|context\.is_foreign\b"
    )
    root = Path(surefoot.__file__).parent
    readers = {
        str(path.relative_to(root)) for path in root.rglob("*.py") if flag.search(path.read_text())
    }
    assert readers == {"spec/batch.py", "protocol/plans.py"}

"""Where a form's run publishes, and how its messages are worded."""

import pytest

from surefoot.client.form_messages import blamed_on_sheet, reworded, undeclared_read_warnings
from surefoot.core.files.form_outputs import EarlierRun, must_use_own_folder
from surefoot.protocol.workflows import FormField, FormMessage
from surefoot.spec.form_paths import own_folder, upload_name, upload_path
from surefoot.spec.located_tree import Place, Problems, from_python
from surefoot.spec.sheets.options import how_to_set
from surefoot.spec.sheets.warnings import guessed_encoding
from surefoot.spec.workflow.reader import read_workflow
from surefoot.web.dashboard.pages.forms import typed_value

UPLOAD = upload_path("../my plate.csv", b"name\n")


@pytest.mark.parametrize(
    ("earlier", "must_keep_out"),
    [
        (None, False),
        (EarlierRun(is_same_user=False, has_same_values=True, is_live=False), True),
        (EarlierRun(is_same_user=True, has_same_values=False, is_live=True), True),
        (EarlierRun(is_same_user=True, has_same_values=True, is_live=True), False),
        (EarlierRun(is_same_user=True, has_same_values=False, is_live=False), False),
    ],
)
def test_a_run_keeps_out_of_a_place_that_another_run_needs(earlier, must_keep_out):
    assert must_use_own_folder(earlier, has_used_own_folder=False) is must_keep_out
    assert must_use_own_folder(earlier, has_used_own_folder=True)


def test_no_two_users_forms_or_values_share_a_folder():
    runs = [
        ("owner", "lab", "score", {"a": "1"}),
        ("(owner)", "lab", "score", {"a": "1"}),
        ("owner", "other", "score", {"a": "1"}),
        ("owner", "lab", "score", {"a": "2"}),
    ]
    assert len({own_folder(*run) for run in runs}) == len(runs)


def test_uploads_with_one_name_do_not_replace_each_other():
    other = upload_path("my plate.csv", b"other\n")
    assert other != UPLOAD
    assert upload_name(other) == upload_name(UPLOAD) == "my_plate.csv"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            f"/srv/flow/{UPLOAD}, row 2 is empty.",
            FormMessage("my_plate.csv, row 2 is empty.", "sheet"),
        ),
        ("cannot read a: No such file.", FormMessage("cannot read a: No such file.", "reference")),
        ("data/a.csv has no rows.", FormMessage("data/a.csv has no rows.")),
        ("a step has a problem.", FormMessage("a step has a problem.")),
        (
            'a/1 and a/7 both output "x". Use a placeholder to give each job its own path.',
            FormMessage('a/1 and a/7 both output "x". Look for a value that is given twice.'),
        ),
        ('parameter "mode": too long.', FormMessage("too long.", "mode")),
        (
            f"If it has no header, set {how_to_set('header', 'none')}.",
            FormMessage("If it has no header, ask the workflow's author to set header: none."),
        ),
        (
            "To add it, set it under env: in a workflow, or use --env X for a command.",
            FormMessage("To add it, ask the workflow's author to set it under env: in a workflow."),
        ),
    ],
)
def test_a_message_names_fields_and_no_flags_or_server_paths(text, message):
    assert reworded(text, "/srv/flow", {"sheet": UPLOAD, "reference": "a"}) == message


@pytest.mark.parametrize("hint", ["Did you mean {samples}?", "You can use {id}, {city}."])
def test_a_column_that_a_sheet_lacks_is_blamed_on_the_sheet(tmp_path, hint):
    (tmp_path / "s.csv").write_text("id,city\n1,Rome\n")
    step = {"each": {"sheet": "s.csv"}, "run": "echo {sample} {city}"}
    document = from_python({"steps": {"a": step}}, Place("w.yaml"))
    workflow = read_workflow(document, str(tmp_path), "w", {}, {}, Problems())
    assert blamed_on_sheet(f"{{sample}} is not defined. {hint}", workflow).endswith(
        's.csv has no column "sample", which the workflow needs. Its columns are "id", "city".'
    )
    unrelated = f"{{other}} is not defined. {hint}"
    assert blamed_on_sheet(unrelated, workflow) == unrelated


def test_a_member_is_told_what_they_can_do_about_a_guessed_encoding():
    assert reworded(guessed_encoding("cp1252", [], "s.csv"), "/srv/flow", {}).text.endswith(
        "Windows-1252. If that text looks right, you can ignore this warning. "
        "Otherwise save the sheet as UTF-8."
    )


def test_a_step_that_would_look_for_outputs_in_the_wrong_folder_gets_a_warning(tmp_path):
    steps = {
        "make": {"each": {"range": "1-2"}, "outputs": ["made/{i}"], "run": "touch {outputs}"},
        "undeclared": {"after": "make", "run": "cat made/*"},
        "declared": {"inputs": ["made/*"], "run": "cat made/*"},
        "unrelated": {"after": "make", "run": "echo done"},
    }
    document = from_python({"steps": steps}, Place("w.yaml"))
    workflow = read_workflow(document, str(tmp_path), "w", {}, {}, Problems())
    (warning,) = undeclared_read_warnings(workflow)
    assert warning.startswith('step "undeclared"')


@pytest.mark.parametrize(
    ("kind", "typed", "value"),
    [
        ("list", "liver, left lung ,a\\, b", "liver,left lung,a\\, b"),
        ("list", "as, declared", "as, declared"),
        ("string", "liver, lung", "liver, lung"),
    ],
)
def test_spaces_around_the_commas_of_a_typed_list_are_no_part_of_its_values(kind, typed, value):
    field = FormField(
        name="x", type=kind, default="as, declared", min=None, max=None, choices=[], help=""
    )
    assert typed_value(field, typed) == value

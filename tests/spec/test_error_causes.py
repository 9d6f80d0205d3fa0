"""A value that can be wrong in several ways is refused with the cause that applies to it."""

import io

import openpyxl
import pytest

from surefoot.errors import BadInput
from surefoot.spec import images, paths, pools, settings, sources, tes_paths, units, urls, webhooks
from surefoot.spec.batch import BatchSpec, Context, StepSpec
from surefoot.spec.batch_checks import check_batch, check_step_name
from surefoot.spec.config import Config, split_listen, with_flags
from surefoot.spec.files import FileEntry, PathTemplate
from surefoot.spec.items import Table
from surefoot.spec.late_sources import LateSource
from surefoot.spec.located_tree import Place, Problems, from_python
from surefoot.spec.placeholders import PlaceholderParser
from surefoot.spec.pool_file import read_pool
from surefoot.spec.sheets.options import parse_options
from surefoot.spec.sheets.reader import read_sheet
from surefoot.spec.workflow.params import read_params


def refusal(function, *arguments):
    with pytest.raises(BadInput) as raised:
        function(*arguments)
    return str(raised.value)


def read_param(name):
    problems = Problems()
    read_params(from_python({name: "1"}, Place()).mapping(), problems)
    problems.raise_any()


def parse_input_path(path):
    PathTemplate(FileEntry(path), PlaceholderParser((), (), ["inputs"]), is_output=False)


def check_tes_root(path):
    tes_paths.check_within(path, ["/data"], path)


def set_server_flag(key):
    with_flags(Config(), {key: "/file.pem"})


@pytest.mark.parametrize(
    ("parse", "text", "cause"),
    [
        (settings.parse_name, "", "the name is empty"),
        (settings.parse_name, "a b", 'contains " "'),
        (settings.parse_name, "-a", "must start with a letter"),
        (settings.parse_name, "a" * 64, "has 64 characters; the limit is 63"),
        (settings.parse_secret_name, "1A", "not a valid name for an environment variable"),
        (settings.parse_secret_name, "SUREFOOT_A", "is reserved"),
        (settings.parse_secret_name, "A" * 101, "has 101 characters; the limit is 100"),
        (settings.parse_labels, "arch", "must be a name and a value"),
        (settings.parse_labels, "arch=\a", "not printable"),
        (check_step_name, "", "the step name is empty"),
        (check_step_name, "a" * 201, "has 201 characters; the limit is 200"),
        (check_step_name, "a b", "words joined by dots"),
        (read_param, "a-b", "must be one word"),
        (read_param, "cpus", "Surefoot already defines {cpus}"),
        (sources.read_values, "size", "must be a name and its values"),
        (sources.read_values, "a b=1", '"a b" cannot be the name of a placeholder'),
        (pools.parse_line, "", "the value is empty"),
        (pools.parse_line, "a\nb", "must be one line"),
        (units.parse_bytes, "4", "because it has no unit"),
        (units.parse_bytes, "lots", '"lots" is not a size. Write'),
        (split_listen, "7420", "must be a host and a port"),
        (split_listen, "host:70000", "must be a number from 0 to 65535"),
        (set_server_flag, "tls_cert", "--tls-cert needs --tls-key"),
        (set_server_flag, "tls_key", "--tls-key needs --tls-cert"),
        (paths.normalize, "", "the path is empty"),
        (paths.normalize, "a\0", "contains a NUL byte"),
        (paths.normalize, ".", "is the whole project directory"),
        (paths.normalize, "/.", "is the whole file system"),
        (parse_input_path, "{cpus}.txt", "its value can change after submission"),
        (parse_input_path, "{inputs}.txt", "it is a list of paths"),
        (lambda text: images.resolve(text, "/"), "a\n.sif", "not printable"),
        (lambda text: images.resolve(text, "/"), "a b", "not a valid image name"),
        (tes_paths.check_path, "a", "must be an absolute path"),
        (tes_paths.check_path, "/a/../b", "must not contain '..'"),
        (check_tes_root, "/data/a\0", "contains a NUL byte"),
        (check_tes_root, "data/a", "must be a URL, or an absolute path"),
        (check_tes_root, "/other/a", "is outside the server's tes_roots (/data)"),
        (urls.validate, "https://host/a\n", "not printable"),
        (urls.validate, "https:///a", "has no host"),
        (urls.validate, "https://host", "has no path"),
        (urls.validate, "https://host/a/", "ends in a slash"),
        (urls.validate, "s3://bucket/a/../b", "as a part of its path"),
        (webhooks.parse_url, "ftp://host/", "does not start with https://"),
        (webhooks.parse_url, "https://ada:secret@host/", "contains a user name or a password"),
        (webhooks.parse_url, "https://host/é", "not printable ASCII"),
        (webhooks.parse_url, "https://host/a#b", "contains a #"),
        (webhooks.parse_url, "https://host/" + "a" * 2001, "more than 2,000 characters"),
        (webhooks.parse_url, "https://ho!st/", "does not have a valid host"),
        (webhooks.parse_url, "https://host:0/", "must be a number from 1 to 65535"),
    ],
    ids=lambda value: ascii(value)[:30] if isinstance(value, str) else value.__name__,
)
def test_a_bad_value_is_refused_with_its_own_cause(parse, text, cause):
    assert cause in refusal(parse, text)


def step(**fields):
    return StepSpec(name="a", run="true", **fields)


def dynamic_step(source, is_expanded):
    return step(sources=(Table(("path",), 1),), late=LateSource(source, "*", (), (), is_expanded))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"name": ""}, "the name is empty"),
        ({"key": "k" * 201}, "has 201 characters; the limit is 200"),
        ({"project": "a\n"}, 'the project "a\\n" contains a character that is not printable'),
        ({"into": 1, "after": (2,)}, "--after cannot be used with --into"),
        ({"into": 1, "key": "k"}, "--key cannot be used with --into"),
        ({"into": 1, "webhook": "https://host/"}, "--webhook cannot be used with --into"),
        ({"steps": (step(), step())}, '2 steps are named "a"'),
        ({"steps": (step(env={"": "1"}),)}, "has an empty name"),
        ({"steps": (step(env={"A=B": "1"}),)}, 'variable "A=B" contains "="'),
        ({"steps": (step(task_images=("debian",), image="debian"),)}, "cannot set image"),
        ({"steps": (step(task_images=("debian",), setup="true"),)}, "cannot set setup"),
        ({"steps": (dynamic_step(0, True),)}, "is marked as expanded"),
        ({"steps": (dynamic_step(1, False),)}, "refers to source 1, but the step has 1 source"),
    ],
)
def test_a_bad_batch_is_refused_with_its_own_cause(fields, cause):
    valid = {"name": "b", "steps": (step(),), "context": Context(directory="/", environment={})}
    assert cause in refusal(check_batch, BatchSpec(**valid | fields))


@pytest.mark.parametrize(
    ("password", "cause"),
    [
        ("", "needs password_env or password_file"),
        ("password_env: FULL, password_file: pool.yaml", "has both"),
        ("password_env: ABSENT", '"ABSENT" is not set'),
        ("password_env: EMPTY", '"EMPTY" is empty'),
    ],
)
def test_a_bad_registry_login_is_refused_with_its_own_cause(tmp_path, monkeypatch, password, cause):
    monkeypatch.setenv("FULL", "secret")
    monkeypatch.setenv("EMPTY", "")
    monkeypatch.delenv("ABSENT", raising=False)
    file = tmp_path / "pool.yaml"
    file.write_text(f"name: p\nengine: local\nregistries: {{host: {{username: ada, {password}}}}}")
    assert cause in refusal(read_pool, str(file))


SECTIONS = b"# note\n[One]\na,b\n\n1,2\n[Two]\nc,d\n3,4\n"
OLD_EXCEL = b"\xd0\xcf\x11\xe0"


def two_worksheets():
    book, data = openpyxl.Workbook(), io.BytesIO()
    for sheet in (book.active, book.create_sheet("Plates")):
        sheet.append(["a"])
    book.save(data)
    return data.getvalue()


@pytest.mark.parametrize(
    ("data", "keys", "cause"),
    [
        (SECTIONS, {"header": "9"}, "because the last row is 8"),
        (SECTIONS, {"header": "4"}, "because that row is blank"),
        (SECTIONS, {"header": "2"}, "because that row is the name of a section"),
        (SECTIONS, {"header": "1"}, "because that row is a comment above the first section"),
        (SECTIONS, {"header": "7", "section": "One"}, 'is outside the section "One"'),
        (b'a,b\n1,"x""y\n', {}, "row 2: a cell has an opening quote but no closing quote"),
        (b'a,b\n"1","5" inch\n', {}, 'row 2: the closing quote of a cell is followed by " inch"'),
        (b'[{"a": 1}]', {"header": "none"}, "Remove header: none"),
        (b'[{"a": 1}]', {"section": "One"}, "which has no sections"),
        (OLD_EXCEL, {}, "old xls format"),
        (OLD_EXCEL + "EncryptedPackage".encode("utf-16-le"), {}, "is an encrypted Excel file"),
        (two_worksheets(), {}, "has several worksheets"),
        (two_worksheets(), {"section": "Plate"}, 'section named "Plate". Did you mean "Plates"?'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_sheet_is_refused_with_its_own_cause(tmp_path, data, keys, cause):
    (tmp_path / "s.csv").write_bytes(data)
    assert cause in refusal(read_sheet, str(tmp_path / "s.csv"), ["a"], parse_options(keys))

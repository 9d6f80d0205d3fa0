import pytest
from hypothesis import given
from hypothesis import strategies as st

from surefoot.errors import BadInput
from surefoot.protocol import codec
from surefoot.spec import units
from surefoot.spec.config import Config, LocalConfig, load_config
from surefoot.spec.settings import Settings
from surefoot.spec.workflow.keys import SETTING_KEYS, with_changes


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("512M", 512 << 20),
        ("4g", 4 << 30),
        ("1.5GiB", 3 << 29),
        ("2 KB", 2048),
        ("7B", 7),
        ("1Gi", 1 << 30),
    ],
)
def test_sizes(text, size):
    assert units.parse_bytes(text) == size


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("1h30m", 5400), ("250ms", 0.25), ("2", 2), ("1d", 86400)]
)
def test_durations(text, seconds):
    assert units.parse_seconds(text) == seconds


@given(st.integers(1, 1 << 50), st.floats(0.01, 1e8))
def test_what_a_hint_prints_can_be_typed_back(size, seconds):
    assert units.parse_bytes(units.format_bytes(size)) == pytest.approx(size, rel=0.06)
    assert units.parse_seconds(units.format_seconds(seconds)) == pytest.approx(seconds, rel=0.06)


@given(st.sampled_from(list(SETTING_KEYS)), st.text("0123456789.-eGsmn a,٣", max_size=20))
def test_any_setting_is_storable_or_refused_by_name(key, text):
    try:
        settings = with_changes(Settings(), {key: text})
    except BadInput as error:
        assert key.replace("_", "-") in str(error)
    else:
        assert codec.decode(codec.encode(settings), Settings) == settings


def test_none_restores_a_default():
    changed = with_changes(Settings(), {"timeout": "5m", "cpus": "4"})
    assert with_changes(changed, {"timeout": "none", "cpus": "none"}) == Settings()


@pytest.fixture
def load(tmp_path):
    def load(data):
        (tmp_path / "config.yaml").write_bytes(data.encode() if isinstance(data, str) else data)
        return load_config(str(tmp_path / "config.yaml"))

    return load


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_config(load, encoding):
    text = "local: {cpus: 010, memory: 16G}\r\nnode_lost_after: 2m\r\nstore: /scratch\r\n"
    local = LocalConfig(millicpus=10_000, memory_bytes=16 << 30)
    assert load(text.encode(encoding)) == Config(local, 120, store="/scratch")


def test_an_empty_config_is_the_default(load):
    assert load("# nothing\n") == load("local:\n") == Config()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sandbox: true", "It belongs under local, as in local: {sandbox: ...}."),
        ("\nlocl: {}", 'config.yaml:2: "locl" is not a setting. Did you mean "local"?'),
        ("local:\n  memory: 16", 'config.yaml:2: memory: "16" is not a size'),
        ("store: /a\nstore: /b", 'config.yaml:2: "store" is also set on line 1'),
        ("store: [a]", "config.yaml:1: expected a single value"),
        ("store: here", "must be an absolute path"),
        ("local: {cpus: 2", "not valid YAML"),
        ("- a", "expected keys and values"),
        ("a: " + "[" * 5000, "config.yaml"),
    ],
)
def test_a_bad_config_names_the_line(load, text, message):
    with pytest.raises(BadInput) as refusal:
        load(text)
    assert message in str(refusal.value)

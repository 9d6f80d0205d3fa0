import pytest

from surefoot.errors import BadInput
from surefoot.server.http import tls
from surefoot.spec.config import Config


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        (tls._make(), "the private key does not match the certificate"),
        (b"text", "they must be a PEM certificate and its private key"),
        (None, "No such file"),
    ],
    ids=["another key", "not a key", "no file"],
)
def test_a_certificate_that_cannot_be_used_is_refused_with_the_real_cause(tmp_path, key, cause):
    (tmp_path / "cert").write_bytes(tls._make())
    if key:
        (tmp_path / "key").write_bytes(key)
    config = Config(tls_cert=str(tmp_path / "cert"), tls_key=str(tmp_path / "key"))
    with pytest.raises(BadInput, match=cause):
        tls.tls_context(config, None)

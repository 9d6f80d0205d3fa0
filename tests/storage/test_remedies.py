"""An error blames the setting that is really wrong, and says what to change."""

from contextlib import closing

import pytest

from surefoot.errors import BadInput, Unavailable
from surefoot.protocol.direct_transfers import SignedRequest
from surefoot.storage.backends.buckets import rights
from surefoot.storage.backends.buckets.bucket import Bucket
from surefoot.storage.schemes import storage_for
from surefoot.storage.signed_requests import reply_to
from surefoot.transport.servers import ServerAddress
from tests.support.proxies import Tinyproxy
from tests.support.s3_front import S3Front, refusal
from tests.support.services import certificate

pytestmark = pytest.mark.one_ledger


@pytest.fixture
def front(minio):
    with closing(S3Front(minio)) as made:
        yield made


def without_keys(cloud):
    return {name: value for name, value in cloud.keys.items() if "KEY" not in name}


@pytest.mark.parametrize("has_service", [False, True])
def test_an_azure_store_with_no_key_and_no_identity_asks_for_a_key(azurite, front, has_service):
    front.rule = lambda asked: (400, {}, b'{"error_description": "Identity not found"}')
    settings = without_keys(azurite) | ({"AZURE_MSI_ENDPOINT": front.url} if has_service else {})
    with pytest.raises(
        Unavailable, match=r"no credentials were found.* set AZURE_STORAGE_ACCOUNT_KEY"
    ):
        rights.open_for_store(f"az://{azurite.new_bucket()}/", settings)


def test_a_login_service_that_is_down_is_not_taken_for_the_bucket(azurite):
    login = dict.fromkeys(("AZURE_CLIENT_ID", "AZURE_TENANT_ID", "AZURE_CLIENT_SECRET"), "x")
    settings = without_keys(azurite) | login | {"AZURE_AUTHORITY_HOST": "http://127.0.0.1:1"}
    with pytest.raises(ConnectionError, match="gave no token for the Azure service principal"):
        Bucket("az://box", settings).head("k")


@pytest.mark.parametrize(
    ("scheme", "name"),
    [
        ("az", "AZURE_STORAGE_ACCOUNT_KEY"),
        ("az", "AZURE_STORAGE_SAS_TOKEN"),
        ("gs", "GOOGLE_SERVICE_ACCOUNT_KEY"),
    ],
)
def test_a_malformed_credential_is_named_and_not_waited_for(scheme, name):
    settings = dict.fromkeys(("AZURE_STORAGE_ENDPOINT", "GOOGLE_BASE_URL"), "http://127.0.0.1:1")
    settings |= {"AZURE_STORAGE_ACCOUNT_NAME": "a", name: "not this!"}
    with pytest.raises(OSError, match=f"Next: .*{name}") as failure:
        Bucket(f"{scheme}://box", settings)
    assert not isinstance(failure.value, ConnectionError)


def test_a_wrong_secret_is_named_when_an_input_is_looked_up(minio):
    url = f"s3://{minio.new_bucket()}/k"
    with pytest.raises(PermissionError, match="because the secret is wrong: 's3"):
        storage_for(url, minio.keys | {"AWS_SECRET_ACCESS_KEY": "wrong"}).stat(url)


def test_https_on_a_plain_service_is_named(minio):
    address = f"https://127.0.0.1:{minio.port}"
    with pytest.raises(OSError, match=r"without TLS.* AWS_ENDPOINT_URL with http://"):
        Bucket("s3://lab", minio.keys | {"AWS_ENDPOINT_URL": address}).head("k")
    with pytest.raises(OSError, match=r"without TLS.* http://"):
        storage_for(address, {}).stat(address)


def test_a_certificate_that_is_refused_gets_the_remedy_that_applies(minio, tmp_path):
    with closing(S3Front(minio, files := certificate(tmp_path))) as front:
        with pytest.raises(OSError, match=r"not trusted .* Set SSL_CERT_FILE"):
            storage_for(front.url, {}).stat(front.url)
        trust = {"SSL_CERT_FILE": str(files[0])}
        with pytest.raises(OSError, match="Use a host name that the certificate lists"):
            storage_for(front.url, trust).stat(f"https://localhost:{front.server_port}")
        with pytest.raises(OSError, match=r"\(CA:FALSE\), and set SSL_CERT_FILE"):
            Bucket("s3://lab", front.keys | trust).head("k")


def use_proxy(monkeypatch, variables):
    for name in ("http_proxy", "https_proxy", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize("login", ["ann:wrong@", ""])
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_login_that_the_proxy_refuses_is_blamed_on_the_proxy(
    minio, tmp_path, monkeypatch, scheme, login
):
    # The proxy refuses before it would look this name up.
    far, told = f"{scheme}://s3.invalid", f"user name and password. Set {scheme.upper()}_PROXY"
    with closing(Tinyproxy(tmp_path / "proxy").start()) as proxy:
        use_proxy(monkeypatch, proxy.variables(login))
        with pytest.raises(OSError, match=told):
            Bucket("s3://lab", minio.keys | {"AWS_ENDPOINT_URL": far}).head("k")
        with pytest.raises(OSError, match=told):
            storage_for(far, {}).stat(far)
        with pytest.raises(OSError, match=told), reply_to("GET", SignedRequest(f"{far}/k", {})):
            pass


def test_a_401_from_behind_the_proxy_is_not_blamed_on_the_proxy(minio, front, monkeypatch):
    front.rule = lambda asked: refusal(401, "Unauthorized")
    use_proxy(monkeypatch, {"HTTP_PROXY": f"ann:s3cret@127.0.0.1:{front.server_port}"})
    with pytest.raises(PermissionError, match="denied to the key in AWS_ACCESS_KEY_ID"):
        Bucket("s3://lab", minio.keys | {"AWS_ENDPOINT_URL": "http://s3.invalid"}).head("k")


def test_a_bare_host_name_is_told_that_it_lacks_https():
    with pytest.raises(BadInput, match="it does not start with https://"):
        ServerAddress.parse("head")

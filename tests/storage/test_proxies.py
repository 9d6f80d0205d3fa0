"""Which forward proxy the environment chooses. tests/remote/test_forward_proxy.py uses one."""

import base64

import pytest

from surefoot.storage.proxies import ProxyError, proxy_for


@pytest.fixture(autouse=True)
def _no_proxy_variables(monkeypatch):
    for name in ("http_proxy", "https_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.mark.parametrize(
    ("no_proxy", "exempt", "proxied"),
    [
        ("", "localhost 127.0.0.2 ::1", "head 10.0.0.1"),
        ("*", "head 10.0.0.1", ""),
        ("a.org, HEAD", "head a.org x.a.org A.org.", "ahead ba.org a.org.uk"),
        (".a.org,*.b.org", "a.org x.a.org x.b.org", "xb.org"),
        ("head:443,other:80,[fd00::1]:443", "head fd00::1", "other fd00::2"),
        ("10.1.0.0/16,10.2.0.1,fd00::/8", "10.1.255.1 10.2.0.1 fd00::1", "10.2.0.2 fe00::1 head"),
    ],
)
def test_no_proxy_exempts_hosts_domains_and_networks(monkeypatch, no_proxy, exempt, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "proxy:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    hosts = f"{exempt} {proxied}".split()
    assert [host for host in hosts if proxy_for(host, 443, True)] == proxied.split()


def test_each_scheme_has_its_own_variable_and_lower_case_wins(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://upper:1")
    assert proxy_for("head", 80, False) is None
    assert proxy_for("head", 443, True).host == "upper"
    monkeypatch.setenv("https_proxy", "http://lower:1/")
    assert proxy_for("head", 443, True).host == "lower"
    monkeypatch.setenv("https_proxy", "")
    assert proxy_for("head", 443, True) is None


@pytest.mark.parametrize("written", ["s3cret/#@:?", "s3cret%2F%23%40%3A%3F"])
def test_a_password_may_have_any_character_and_is_never_shown(monkeypatch, written):
    monkeypatch.setenv("HTTPS_PROXY", f"http://ann:{written}@proxy:3128")
    proxy = proxy_for("head", 443, True)
    login = base64.b64decode(proxy.login_headers["Proxy-Authorization"].split()[1])
    assert (login, str(proxy)) == (b"ann:s3cret/#@:?", "the proxy proxy:3128")
    assert "Basic" not in repr(proxy)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("http://ann:s3cret", "is not a proxy's address"),
        ("http://ann:s3cret@proxy:99999", "is not a proxy's address"),
        ("http://ann:s3cret@a..b", "is not a proxy's address"),
        ("socks5://ann:s3cret@127.0.0.1:1", "names a socks5 proxy"),
        ("https://ann:s3cret@127.0.0.1:1", "starts with https://"),
    ],
)
def test_an_unusable_address_is_refused_without_being_quoted(monkeypatch, value, cause):
    monkeypatch.setenv("HTTPS_PROXY", value)
    with pytest.raises(ProxyError, match=f"HTTPS_PROXY {cause}") as refusal:
        proxy_for("head", 443, True).tunnel("head", 443, 1)
    assert "s3cret" not in str(refusal.value)

"""An ID token is accepted only if the configured provider has just signed it for this sign-in."""

import json
import sys
from base64 import urlsafe_b64encode

import pytest
from joserfc import jwk, jwt

from surefoot.errors import Unauthenticated, Unavailable
from surefoot.server.sign_on import id_tokens
from surefoot.server.sign_on.provider import Provider
from surefoot.spec.oidc import OidcConfig

NOW = 2_000_000_000
CONFIG = OidcConfig(issuer="https://login.test", client_id="farm", groups={})
CLAIMS = {
    "iss": CONFIG.issuer,
    "aud": "farm",
    "sub": "7",
    "iat": NOW,
    "exp": NOW + 60,
    "nonce": "n",
}
KEY, OTHER_KEY = (jwk.ECKey.generate_key("P-256", {"kid": "1"}) for _ in range(2))
PUBLISHED = id_tokens.signing_keys({"keys": [KEY.as_dict(private=False)]})


def signed(key=KEY, header=(), **changes):
    claims = {name: value for name, value in (CLAIMS | changes).items() if value is not None}
    return jwt.encode({"alg": "ES256", "kid": "1", **dict(header)}, claims, key)


def unsigned():
    parts = (json.dumps(part).encode() for part in ({"alg": "none"}, CLAIMS))
    return "".join(urlsafe_b64encode(part).decode().rstrip("=") + "." for part in parts)


def signed_with_the_public_key_as_a_password():
    return signed(jwk.OctKey.import_key(KEY.as_dict(private=False)["x"]), {"alg": "HS256"})


def test_a_token_is_accepted_despite_a_small_difference_between_the_clocks():
    for token in (signed(), signed(iat=NOW + 30), signed(exp=NOW - 30), signed(aud=["farm"])):
        assert id_tokens.verified_claims(token, PUBLISHED, CONFIG, "n", NOW)["sub"] == "7"


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: signed(OTHER_KEY), "has a wrong signature"),
        (lambda: signed(OTHER_KEY, {"kid": "2"}), "a key that the provider does not publish"),
        (unsigned, "is not signed with a public-key algorithm"),
        (signed_with_the_public_key_as_a_password, "is not signed with a public-key algorithm"),
        (lambda: signed(exp=NOW - 3600), "expired 1h ago"),
        (lambda: signed(iat=NOW + 3600), "is not valid yet"),
        (lambda: signed(iss="https://other.test"), 'the issuer "https://other.test"'),
        (lambda: signed(aud="wiki"), 'is for the client "wiki"'),
        (lambda: signed(aud=["farm", "wiki"], azp="wiki"), 'is for the client "wiki"'),
        (lambda: signed(nonce="earlier"), "may have been replayed"),
        (lambda: signed(nonce=None), "may have been replayed"),
        (lambda: signed(exp=None), "lacks the claim exp"),
        (lambda: signed(sub=""), 'has an invalid claim "sub"'),
        (lambda: signed(sub="a\0b"), 'has an invalid claim "sub"'),
        (lambda: "not a token", "is malformed"),
    ],
)
def test_any_other_token_is_refused_with_the_cause(make, cause):
    with pytest.raises(Unauthenticated, match=cause):
        id_tokens.verified_claims(make(), PUBLISHED, CONFIG, "n", NOW)


@pytest.mark.parametrize("published", [{}, {"keys": []}, {"keys": [{"kty": "RSA"}]}, {"keys": 1}])
def test_a_provider_with_no_usable_key_is_reported(published):
    with pytest.raises(Unavailable, match="no usable signing key"):
        id_tokens.signing_keys(published)


def test_a_server_without_the_library_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "joserfc", None)
    with pytest.raises(Unavailable, match=r"pip install 'surefoot\[oidc\]'"):
        Provider(OidcConfig(issuer="http://127.0.0.1:1", client_id="farm", groups={}))

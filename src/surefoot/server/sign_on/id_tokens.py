"""Verify a provider's ID tokens, with joserfc. Importing this module needs the `oidc` extra."""

import hmac
import re
from typing import Any

from joserfc import errors, jwk, jws, jwt

from surefoot.errors import Unauthenticated, Unavailable
from surefoot.spec.oidc import SUBJECT, OidcConfig
from surefoot.spec.text import quoted, to_bytes
from surefoot.spec.units import format_seconds

# Only signatures with a public key. With HMAC, anyone who has the client's secret could sign.
_ALGORITHMS = [
    *(f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)),
    *("EdDSA", "Ed25519"),
]
_CLOCK_DIFFERENCE_SECONDS = 120


def signing_keys(published: Any) -> jwk.KeySet:
    try:
        return jwk.KeySet.import_key_set(published)
    except (errors.JoseError, LookupError, TypeError, ValueError):
        raise Unavailable("the identity provider publishes no usable signing key.") from None


def verified_claims(
    token: str, keys: jwk.KeySet, config: OidcConfig, nonce: str | None, now: float
) -> dict[str, Any]:
    """Return an ID token's claims, or raise `Unauthenticated` with the cause.

    `nonce` is the value that the sign-in began with. Only a browser's sign-in has one.
    """
    # Providers add header fields of their own, which mean nothing here.
    registry = jws.JWSRegistry(algorithms=_ALGORITHMS, strict_check_header=False)
    try:
        claims = jwt.decode(token, keys, registry=registry).claims
    except errors.UnsupportedAlgorithmError:
        raise _refusal("is not signed with a public-key algorithm") from None
    except errors.InvalidKeyIdError:
        raise _refusal("is signed with a key that the provider does not publish") from None
    except (errors.BadSignatureError, errors.KeyParameterError):
        raise _refusal("has a wrong signature") from None
    except (errors.JoseError, TypeError, ValueError):
        raise _refusal("is malformed") from None
    required: jwt.ClaimsOption = {"essential": True}
    expected = jwt.JWTClaimsRegistry(
        int(now),
        _CLOCK_DIFFERENCE_SECONDS,
        iss={"essential": True, "value": config.issuer},
        aud={"essential": True, "value": config.client_id},
        azp={"value": config.client_id},
        sub=required,
        exp=required,
        iat=required,
    )
    try:
        expected.validate(claims)
    except errors.ClaimError as error:
        raise _refusal(_describe(error, claims, config, now)) from None
    if not re.fullmatch(SUBJECT, claims["sub"]):
        raise _refusal('has an invalid claim "sub"')
    given = to_bytes(str(claims.get("nonce")))
    if nonce is not None and not hmac.compare_digest(given, to_bytes(nonce)):
        raise _refusal("was issued for another sign-in, so it may have been replayed")
    return claims


def _describe(
    error: errors.ClaimError, claims: dict[str, Any], config: OidcConfig, now: float
) -> str:
    if isinstance(error, errors.MissingClaimError):
        return f"lacks the claim {error.claim}"
    value = claims[error.claim]
    if isinstance(error, errors.ExpiredTokenError):
        return f"expired {format_seconds(now - value)} ago, by this server's clock"
    if error.claim == "iss":
        return f"comes from the issuer {quoted(str(value))}, and not from {quoted(config.issuer)}"
    if error.claim in ("aud", "azp"):
        return f"is for the client {quoted(str(value))}, and not for {quoted(config.client_id)}"
    if error.claim in ("iat", "nbf"):
        return "is not valid yet, by this server's clock"
    return f"has an invalid claim {quoted(error.claim)}"


def _refusal(cause: str) -> Unauthenticated:
    return Unauthenticated(f"the ID token from the identity provider {cause}.")

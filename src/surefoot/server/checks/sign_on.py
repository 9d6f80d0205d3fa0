"""Check that the identity provider answers, and accepts this server as its client."""

from collections.abc import Iterator

from surefoot.errors import SurefootError
from surefoot.protocol.checks import Finding, failed_with, ok, warning
from surefoot.server.checks.subject import Subject
from surefoot.server.sign_on.provider import Provider, ProviderRefusal
from surefoot.spec.oidc import CALLBACK_PATH, OidcConfig
from surefoot.spec.units import format_seconds

_CHECK = "sign-on"


def check_sign_on(subject: Subject) -> Iterator[Finding]:
    if not (config := subject.config.oidc):
        return
    try:
        provider = Provider(config)
        provider.signing_keys()
        _try_client(config, provider)
    except SurefootError as error:
        remedy = "check the provider, and oidc in config.yaml. Existing sign-ins go on working"
        yield failed_with(_CHECK, error, remedy)
        return
    yield ok(_CHECK, f"{config.issuer} answers, and has not refused the client {config.client_id}")
    if not provider.metadata.device_authorization_endpoint:
        yield warning(
            _CHECK,
            "the provider does not offer the device flow, so surefoot login cannot work",
            "turn on the device flow at the provider, or give users tokens",
        )
    grants = provider.metadata.grant_types_supported
    if grants is not None and "refresh_token" not in grants:
        lifetime = format_seconds(config.lifetime_seconds)
        yield warning(
            _CHECK,
            f"the provider gives no refresh tokens, so a removed user keeps access for {lifetime}",
            "turn on refresh tokens at the provider, or set a short lifetime under oidc",
        )


def _try_client(config: OidcConfig, provider: Provider) -> None:
    """Redeem a code that does not exist. A provider checks the client before it checks the code."""
    redirect_uri = config.redirect_uri or f"http://localhost{CALLBACK_PATH}"
    try:
        provider.redeem_code("surefoot-doctor", redirect_uri, "0" * 43)
    except ProviderRefusal as refusal:
        if refusal.is_about_client:
            raise

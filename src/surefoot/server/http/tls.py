"""Set up TLS, with a configured certificate or with the server's own self-signed certificate.

The server's own certificate is kept in the ledger, so that a standby presents the same one.
"""

import os
import ssl
from datetime import UTC, datetime
from hashlib import sha256

from surefoot.errors import BadInput
from surefoot.ledger.writer import LedgerWriter
from surefoot.spec.config import Config, split_listen
from surefoot.spec.hosts import is_loopback

_SETTING = "certificate"


def own_certificate(ledger: LedgerWriter) -> bytes:
    """Return the server's own certificate followed by its key, as PEM.

    The first call creates and saves them.
    """
    return ledger.settings.get(_SETTING) or ledger.settings.save_if_missing(_SETTING, _make())


def fingerprint(pem: bytes) -> str:
    certificate = "".join(pem.decode().partition("-----END CERTIFICATE-----")[:2])
    return sha256(ssl.PEM_cert_to_DER_cert(certificate)).hexdigest()


def _make() -> bytes:
    """Create a self-signed certificate and its key.

    Clients trust it by fingerprint alone. So it names no host, and its dates are valid whatever a
    clock says.
    """
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "surefoot")])
    valid = datetime(1970, 1, 2, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC)
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), *valid
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return builder.sign(key, hashes.SHA256()).public_bytes(pem) + private


def is_own_needed(config: Config) -> bool:
    return (
        not config.tls_cert
        and bool(config.listen)
        and not is_loopback(split_listen(config.listen or "")[0])
    )


def tls_context(config: Config, own: bytes | None) -> ssl.SSLContext | None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    if own:
        with open(os.memfd_create("certificate"), "wb", buffering=0) as file:
            # OpenSSL reads only from files. This file is in memory, because the disk may be full.
            file.write(own)
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
    elif config.tls_cert:
        try:
            context.load_cert_chain(config.tls_cert, config.tls_key, password=b"")
        except OSError as error:
            if not isinstance(error, ssl.SSLError):
                cause = error.strerror
            elif error.reason == "KEY_VALUES_MISMATCH":
                cause = "the private key does not match the certificate"
            else:
                cause = "they must be a PEM certificate and its private key, with no passphrase"
            raise BadInput(f"cannot use {config.tls_cert} and {config.tls_key}: {cause}.") from None
    return context if own or config.tls_cert else None

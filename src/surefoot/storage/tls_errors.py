"""Say why a TLS connection failed, and what to change."""

import ssl

# These are OpenSSL's codes. Trusting another certificate authority would help with none of them.
_OUT_OF_DATE = (9, 10)
_WRONG_NAME = (62, 64)
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG")


def describe_tls_error(error: ssl.SSLError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        cause = error.verify_message.rstrip(".")
        return f"its certificate is not trusted ({cause}). {_remedy(error.verify_code)}"
    if error.reason in _NOT_TLS:
        return "it answered without TLS, so its address may need http:// and not https://"
    return f"the TLS connection failed ({error.reason or 'it was closed'})"


def _remedy(verify_code: int) -> str:
    if verify_code in _OUT_OF_DATE:
        return "Have the certificate renewed, or correct the clock"
    if verify_code in _WRONG_NAME:
        return "Use a host name that the certificate lists"
    return "Set SSL_CERT_FILE to the file of its certificate authority"

"""Turn obstore's errors into OSErrors that name the cause and what to set.

obstore reports most failures with one class, so the cause has to be read from the text. That text
is never passed on whole, because it holds the request's URL, and a URL can hold a signature.
"""

import errno
import re

from surefoot.spec.text import printable, quoted
from surefoot.storage.backends.buckets.service import Service

_STATUS = re.compile(r"status code: (\d{3})( [A-Za-z ]+)?")
_CODE = re.compile(r"<Code>(\w+)</Code>")
_URL_SECRETS = re.compile(r"(?<=://)[^/\s]*@|\?[^\s\"]*")
_INNERMOST = re.compile(r'message: "([^"]+)"|InvalidCertificate\(\s*(\w+)|(Tunnel\w+|Proxy\w+)')
_BAD_KEY_CODES = {
    "InvalidAccessKeyId": "the service does not know the key",
    "SignatureDoesNotMatch": "the secret is wrong",
    "ExpiredToken": "the session has expired",
    "InvalidToken": "the session token is not valid",
    "RequestTimeTooSkewed": "the clock of the machine that sent the request is wrong",
}
_MALFORMED = {
    "Invalid Access Key": (
        "the Azure account key is not valid base64. Next: copy the whole key into "
        "AZURE_STORAGE_ACCOUNT_KEY, or into the AccountKey of the connection string"
    ),
    "SAS query pair": (
        "the Azure SAS token is malformed. Next: copy the whole token, which looks like "
        "sv=...&sig=..., into AZURE_STORAGE_SAS_TOKEN"
    ),
    "Unable to decode service account file": (
        "the Google credentials are not a service account's key file. Next: set "
        "GOOGLE_SERVICE_ACCOUNT_KEY to the whole text of that file"
    ),
}
# Trusting another certificate authority would help with none of these.
_CERTIFICATE_REMEDIES = {
    "NotValidForName": "use a host name that the certificate lists",
    "Expired": "have the certificate renewed, or correct the clock",
    "CaUsedAsEndEntity": (
        "give the service a certificate that is not marked as an authority's (CA:FALSE), and set "
        "SSL_CERT_FILE to the file of its certificate authority"
    ),
}


class Overloaded(ConnectionError):
    """The service is there, but it was busy or slow, or it dropped the connection."""


class Unreachable(ConnectionError):
    """No connection to the service could be made."""


class Forbidden(PermissionError):
    """The service refused the credentials, and did not say whether they are wrong or too weak."""


class Misdirected(OSError):
    """The service refused the request in a way that a wrong region can explain."""


def as_os_error(error: Exception, service: Service, key: str, name: str) -> OSError:
    """Describe a failed request for `key`, whose URL is `name`."""
    from obstore import exceptions

    text = str(error)
    if outside := _outside_the_service(text, service, name):
        return outside
    code = found[1] if (found := _CODE.search(text)) else ""
    if code in ("NoSuchBucket", "ContainerNotFound"):
        return FileNotFoundError(errno.ENOENT, "the bucket does not exist", name)
    if isinstance(error, FileNotFoundError):
        return FileNotFoundError(errno.ENOENT, "it does not exist", name)
    if code in _BAD_KEY_CODES or isinstance(
        error, exceptions.PermissionDeniedError | exceptions.UnauthenticatedError
    ):
        return _denial(service, code, name)
    if isinstance(error, exceptions.PreconditionError | exceptions.AlreadyExistsError):
        return FileExistsError(errno.EEXIST, "the object was replaced by another writer", name)
    if isinstance(error, UnicodeEncodeError):
        cause = f"{quoted(key, 300)} cannot be stored in a bucket, because its name is not UTF-8"
        return OSError(errno.EINVAL, cause, name)
    if re.search(r"status code: 40[13]", text):  # A listing has no class for a denial.
        return _denial(service, code, name)
    if isinstance(error, exceptions.InvalidPathError | ValueError):
        return OSError(errno.EINVAL, _summary(text), name)
    if "redirect without LOCATION" in text:
        cause = "the bucket is in another region. Next: set AWS_REGION to the bucket's region"
        return Misdirected(errno.EINVAL, cause, name)
    if status := _STATUS.search(text):
        return _refusal(int(status[1]), f"{status[1]}{status[2] or ''}".strip(), code, name)
    if re.search(r"kind: Connect\b", text):
        return Unreachable(errno.ECONNABORTED, _unreachable(service, text), name)
    if re.search(r"kind: Timeout\b", text):
        return Overloaded(errno.ECONNABORTED, "the service did not answer in time", name)
    if re.search(r"kind: (Request|Interrupted|Decode|Unknown)\b", text):
        return Overloaded(errno.ECONNABORTED, _summary(text), name)
    return ConnectionError(errno.ECONNABORTED, _summary(text), name)


def _outside_the_service(text: str, service: Service, name: str) -> OSError | None:
    """Describe a failure of the credentials or of the proxy, which looks like the service's own."""
    # The rest of the text may quote an object's name.
    start, status = text.partition("://")[0], _STATUS.search(text)
    if start.startswith("Generic "):
        if cause := next((each for sign, each in _MALFORMED.items() if sign in start), None):
            return OSError(errno.EINVAL, cause, name)
        if "token request" in start:
            return _no_token(service, text, name)
    proxy = service.proxy() if status and not service.is_tls else None
    if status and proxy and proxy.sent_refusal(int(status[1]), *service.host_and_port):
        return Unreachable(errno.ECONNABORTED, proxy.login_refusal().strerror, name)
    return None


def _no_token(service: Service, text: str, name: str) -> OSError:
    status, source = _STATUS.search(text), service.credentials_source
    detail = f"the request was refused with status {status[1]}" if status else _innermost(text)
    if service.asks_machine:
        cause = f"no credentials were found, and {source} gave no token ({detail}). Next: "
        cause += service.how_to_sign_in
    else:
        cause = f"the login service gave no token for {source} ({detail}). Next: check "
        cause += "those credentials" if status else "HTTPS_PROXY, if a proxy is needed to log in"
    if status and int(status[1]) < 500 and status[1] != "429":
        return PermissionError(errno.EACCES, cause, name)
    # A server that already runs must wait until it gets tokens again.
    return Unreachable(errno.ECONNABORTED, cause, name)


def _refusal(status: int, status_text: str, code: str, name: str) -> OSError:
    cause = f"the service answered {status_text}" + (f" ({code})" if code else "")
    if status == 501:
        return OSError(errno.ENOTSUP, cause, name)
    if status >= 500 or status in (408, 429) or code == "RequestTimeout":
        return Overloaded(errno.ECONNABORTED, cause, name)
    if status == 400 and code in ("", "AuthorizationHeaderMalformed", "InvalidRegion"):
        # The answer to a HEAD request has no body, and so no code.
        hint = (
            "Next: check the region (AWS_REGION for S3), and that the credentials have not expired"
        )
        return Misdirected(errno.EINVAL, f"{cause}. {hint}", name)
    return OSError(errno.EINVAL, cause, name)


def _denial(service: Service, code: str, name: str) -> PermissionError:
    if not (source := service.credentials_source):
        denial = "access is denied, and no credentials were found."
        if service.ignored_variable:
            denial += (
                f" {service.ignored_variable} is used only for a batch that was submitted on the "
                "server's machine, and only on a node that shares the submitter's home directory."
            )
        remedy = service.with_where_to_set(service.how_to_sign_in)
        return PermissionError(errno.EACCES, f"{denial} Next: {remedy}", name)
    denial = f"access is denied to {source}"
    if cause := _BAD_KEY_CODES.get(code):
        return PermissionError(errno.EACCES, f"{denial}, because {cause}", name)
    denial += ". Next: check that those credentials are valid, and have the rights for this bucket"
    return Forbidden(errno.EACCES, ". ".join(filter(None, (denial, service.denial_hint))), name)


def _unreachable(service: Service, text: str) -> str:
    place, cause = _URL_SECRETS.sub("", service.address), _innermost(text)
    if "InvalidCertificate" in text:
        return _untrusted(service, place, text)
    if "InvalidContentType" in text:
        return (
            f"{place} answered without TLS. Next: if the service uses plain HTTP, start "
            f"{service.endpoint_variable} with http://"
        )
    if proxy := service.proxy():
        # obstore does not say what the proxy answered.
        if "Tunnel" in text and (failure := proxy.tunnel_failure(*service.host_and_port)):
            return str(failure.strerror)
        return (
            f"cannot connect to {place} through {proxy}: {cause}. Next: correct {proxy.variable}, "
            "or add the host to NO_PROXY"
        )
    # The reader is often on another machine than the one that could not connect.
    machine = "the server" if service.is_for_store else "the machine that connects"
    remedy = (
        f"check {service.endpoint_variable} and that the service is up, or set "
        f"{'HTTPS' if service.is_tls else 'HTTP'}_PROXY if {machine} needs a proxy"
    )
    if not service.endpoint:
        remedy = service.with_where_to_set(remedy)
    return f"cannot connect to {place}: {cause}. Next: {remedy}"


def _untrusted(service: Service, place: str, text: str) -> str:
    for cause, remedy in _CERTIFICATE_REMEDIES.items():
        if cause in text:
            return f"the certificate of {place} is not trusted ({cause}). Next: {remedy}"
    remedy = "set SSL_CERT_FILE to the file of its certificate authority"
    if service.ca_bundle:
        remedy = f"add its certificate authority to {service.ca_bundle}"
    return f"the certificate of {place} is not trusted ({_innermost(text)}). Next: {remedy}"


def _innermost(text: str) -> str:
    causes = [next(filter(None, groups)) for groups in _INNERMOST.findall(text)]
    return printable(causes[-1]) if causes else "the connection failed"


def _summary(text: str) -> str:
    return printable(_URL_SECRETS.sub("", " ".join(text.partition("\n\n")[0].split())))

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
    "RequestTimeTooSkewed": "this machine's clock is wrong",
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
        return PermissionError(errno.EACCES, f"{denial} Next: {service.how_to_sign_in}", name)
    denial = f"access is denied to {source}"
    if cause := _BAD_KEY_CODES.get(code):
        return PermissionError(errno.EACCES, f"{denial}, because {cause}", name)
    denial += ". Next: check that those credentials are valid, and have the rights for this bucket"
    return Forbidden(errno.EACCES, ". ".join(filter(None, (denial, service.denial_hint))), name)


def _unreachable(service: Service, text: str) -> str:
    place = _URL_SECRETS.sub("", service.address)
    causes = [next(filter(None, groups)) for groups in _INNERMOST.findall(text)]
    cause = printable(causes[-1]) if causes else "the connection failed"
    if "InvalidCertificate" in text:
        return (
            f"the certificate of {place} is not trusted ({cause}). Next: set SSL_CERT_FILE to the "
            "file of its certificate authority"
        )
    if proxy := service.proxy():
        return (
            f"cannot connect to {place} through {proxy}: {cause}. Next: correct {proxy.variable}, "
            "or add the host to NO_PROXY"
        )
    return (
        f"cannot connect to {place}: {cause}. Next: check {service.endpoint_variable}, or set "
        "HTTPS_PROXY if this machine needs a proxy"
    )


def _summary(text: str) -> str:
    return printable(_URL_SECRETS.sub("", " ".join(text.partition("\n\n")[0].split())))

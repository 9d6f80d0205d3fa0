"""Send one message through Apprise. This is the only module that imports it, and its calls block.

A destination's URL holds a password, and Apprise's errors and log lines may quote any part of a
URL. So none of their text leaves this module: a failure is described in our own words.
"""

import logging
import os
import re
import smtplib
import socket
import ssl
import sys
from contextvars import ContextVar
from email.utils import make_msgid

import apprise
from apprise.plugins.email import base as apprise_mail

from surefoot.core.notifications.messages import Message
from surefoot.server.automation.sender import Failure
from surefoot.spec.destinations import MAIL_SCHEMES
from surefoot.spec.notify import is_address

# Apprise waits 4 seconds. A busy mail server may take longer to accept a message, and a retry would
# then deliver the message twice.
_SOCKET_SECONDS = 20.0
_HTTP_STATUS = re.compile(r"\berror=([1-5][0-9]{2})\b")
_NETWORK_ERRORS = {
    ConnectionRefusedError: "the connection was refused",
    socket.gaierror: "its host name was not found",
    ssl.SSLCertVerificationError: "its certificate is not trusted",
    ssl.SSLError: "the TLS handshake failed",
    TimeoutError: "it did not answer in time",
    smtplib.SMTPNotSupportedError: "the mail server does not offer STARTTLS or a login",
    ConnectionError: "the connection was closed without a reply",
}
INVALID_URL = "Apprise does not accept its URL"


class _Call:
    """The id of the message that a thread is sending, and the failures that Apprise has logged."""

    def __init__(self, message_id: str) -> None:
        self.message_id = message_id
        self.failures: list[Failure] = []


_call: ContextVar[_Call | None] = ContextVar("call", default=None)


def send(url: str, destination: str, message: Message, message_id: str) -> Failure | None:
    """Try once to send a message. Call this in a thread of its own."""
    _call.set(call := _Call(message_id))
    service = _service(url, destination if is_address(destination) else None)
    if service is None:
        return Failure(INVALID_URL, is_final=True)
    try:
        if apprise.Apprise(service, asset=service.asset).notify(
            message.body, message.title, message.tone, apprise.NotifyFormat.TEXT
        ):
            return None
    except Exception as error:
        return _failure_of(error) or Failure(f"Apprise raised {type(error).__name__}")
    return call.failures[0] if call.failures else Failure("it did not accept the message")


def service_name(url: str) -> str | None:
    """Name the service that a URL is for, or return None if the URL is invalid. Nothing is sent."""
    service = _service(url, None)
    return None if service is None else str(service.service_name)


def _service(url: str, address: str | None) -> apprise.NotifyBase | None:
    asset = apprise.AppriseAsset(
        app_id="Surefoot",
        app_desc="Surefoot",
        # By default, messages link to Apprise's site, and load their images from there.
        app_url="",
        image_url_mask="",
        image_url_logo="",
        image_path_mask=False,
        # A redirect could lead to a host that the operator has not allowed.
        http_redirects=False,
        storage_mode=apprise.PersistentStoreMode.MEMORY,
        pgp_autogen=False,
        pem_autogen=False,
        interpret_emojis=False,
        # Either of these would move the call to a pool of threads that Python waits for at exit.
        async_mode=False,
        service_timeout=0,
    )
    try:
        fields = apprise.plugins.url_to_dict(url)  # type: ignore[no-untyped-call]
        if not fields:
            return None
        if url.startswith(MAIL_SCHEMES):
            # Without a host here, Apprise would choose a provider's server by the domain.
            fields["smtp_host"] = fields["smtp_host"] or fields["host"]
            fields["format"] = apprise.NotifyFormat.TEXT
            fields["headers"] = {"Auto-Submitted": "auto-generated", **fields["headers"]}
            if address:
                fields["targets"] = [address]
            if not fields["smtp_host"]:
                return None
        timeouts = {"cto": _SOCKET_SECONDS, "rto": _SOCKET_SECONDS}
        return apprise.Apprise.instantiate(timeouts | fields, asset)
    except Exception:
        return None


def _failure_of(error: BaseException | None) -> Failure | None:
    """Describe the first error that we know, among `error` and the errors that led to it."""
    while error:
        if isinstance(error, smtplib.SMTPRecipientsRefused):
            code = min(code for code, _ in error.recipients.values())
            return Failure(f"the mail server refused the address with {code}", code >= 500)
        if isinstance(error, smtplib.SMTPAuthenticationError):
            return Failure(f"the mail server refused the login with {error.smtp_code}")
        if isinstance(error, smtplib.SMTPResponseException):
            return Failure(f"the mail server answered {error.smtp_code}")
        for kind, cause in _NETWORK_ERRORS.items():
            if isinstance(error, kind):
                return Failure(cause)
        if type(error) is OSError and error.errno:
            return Failure(os.strerror(error.errno).lower())
        error = error.__cause__ or error.__context__
    return None


class _FailureListener(logging.Handler):
    """Learns why a call failed. Apprise catches each error, and logs it while it handles it."""

    def emit(self, record: logging.LogRecord) -> None:
        call = _call.get()
        if call is None:
            return
        if failure := _failure_of(sys.exception()):
            call.failures.append(failure)
        elif record.levelno >= logging.WARNING and (
            status := _HTTP_STATUS.search(record.getMessage())
        ):
            call.failures.append(Failure(f"it answered {status[1]}"))


def _message_id(domain: str | None = None) -> str:
    """Give each try the same Message-ID, so that a mail program can drop a second copy."""
    call = _call.get()
    return f"<{call.message_id}@{domain}>" if call else make_msgid(domain=domain)


_apprise_log = logging.getLogger("apprise")
_apprise_log.propagate = False
_apprise_log.setLevel(logging.DEBUG)
_apprise_log.addHandler(_FailureListener())
# This logger quotes the URL in its warning about a malformed reply.
logging.getLogger("urllib3.connection").addFilter(lambda _: _call.get() is None)
# Apprise has no option for the id, and a header in the URL would be added beside its own.
vars(apprise_mail)["make_msgid"] = _message_id

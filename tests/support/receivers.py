"""A real SMTP server and a real HTTP server on loopback, which keep what they are sent."""

import asyncio
import email
import email.policy
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.smtp import SMTP, AuthResult

MAIL_PASSWORD = "mail-hunter2"


class Mailbox:
    """Refuses nobody@, and delays its reply to a message while `may_reply` is clear."""

    def __init__(self):
        self.received = []
        self.may_reply = threading.Event()
        self.may_reply.set()

    def to(self, address):
        return [message for recipients, message in self.received if recipients == [address]]

    async def handle_RCPT(self, _server, _session, envelope, address, _options):
        if address.startswith("nobody@"):
            return "550 no such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, _server, _session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.received.append((envelope.rcpt_tos, message))
        await asyncio.to_thread(self.may_reply.wait)
        return "250 OK"


@contextmanager
def mail_server():
    def log_in(_server, _session, _envelope, _mechanism, login):
        return AuthResult(success=login.password == MAIL_PASSWORD.encode(), handled=False)

    def session():
        return SMTP(mailbox, hostname="localhost", authenticator=log_in, auth_require_tls=False)

    async def serve():
        async with await asyncio.get_running_loop().create_server(session, "127.0.0.1") as server:
            mailbox.port = server.sockets[0].getsockname()[1]
            is_listening.set()
            await asyncio.to_thread(is_finished.wait)

    mailbox, is_listening, is_finished = Mailbox(), threading.Event(), threading.Event()
    thread = threading.Thread(target=asyncio.run, args=(serve(),), daemon=True)
    thread.start()
    is_listening.wait()
    try:
        yield mailbox
    finally:
        mailbox.may_reply.set()
        is_finished.set()
        thread.join()


@contextmanager
def http_server(status):
    """Answer each POST with `status`, which the test may change, and a Location header."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            server.heard.append((self.path, dict(self.headers), body))
            self.send_response(server.status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.heard, server.status = [], status
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()

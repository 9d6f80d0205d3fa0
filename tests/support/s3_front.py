"""A front for MinIO that adds those habits of other services that MinIO does not have."""

import ssl
import threading
from contextlib import closing, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SILENCE = object()
"""An answer that never comes."""


def refusal(status, code, **headers):
    body = f"<Error><Code>{code}</Code></Error>".encode()
    return status, {name.replace("_", "-"): value for name, value in headers.items()}, body


class _Handler(BaseHTTPRequestHandler):
    def _serve(self):
        front = self.server
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        front.heard.append(self)
        answer = front.rule(self) or self.forwarded()
        if answer is SILENCE:
            front.closing.wait()
            return
        status, headers, body = answer
        with suppress(ConnectionError):
            self.send_response_only(status)
            for name, value in ({"Content-Length": len(body)} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _serve

    def forwarded(self):
        """MinIO's own answer. The Host header is kept, so the signature is still valid."""
        with closing(HTTPConnection("127.0.0.1", self.server.behind)) as connection:
            with suppress(ConnectionError):  # MinIO may refuse before it has the whole body.
                connection.request(self.command, self.path, self.body, dict(self.headers))
            answer = connection.getresponse()
            headers = {n: value for n, value in answer.getheaders() if n != "Transfer-Encoding"}
            return answer.status, headers, answer.read()


class S3Front(ThreadingHTTPServer):
    """`rule` gets each request, and returns (status, headers, body), or None to ask MinIO."""

    request_queue_size = 64

    def __init__(self, minio, certificate=None, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.behind, self.heard, self.closing = minio.port, [], threading.Event()
        self.rule = lambda request: None
        self.url = f"http{'s' if certificate else ''}://127.0.0.1:{self.server_port}"
        self.keys = minio.keys | {"AWS_ENDPOINT_URL": self.url}
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()

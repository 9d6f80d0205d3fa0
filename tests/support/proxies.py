"""A real nginx with the configuration of docs/operating.md, and a real tinyproxy."""

import os
import re
import shutil
import socket
import subprocess
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from tests.support.cluster import Cluster
from tests.support.harness import Surefoot, until
from tests.support.needs import need
from tests.support.network import private_network
from tests.support.services import certificate, free_port

GUIDE = Path(__file__).parents[2] / "docs/operating.md"
PUBLIC_NAME = "surefoot.example.org"


def guide_block(language, containing):
    """Return the only code block in the operator's guide that has this text."""
    blocks = re.findall(rf"```{language}\n(.*?)```", GUIDE.read_text(), re.S)
    (block,) = (each for each in blocks if containing in each)
    return block


def _program(name):
    found = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    need(found, f"needs {name}: run .ci/install-tools")
    return found


def _replaced(text, replacements):
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, str(new))
    return text


class _Proxy:
    def __init__(self, folder):
        folder.mkdir()
        self.folder, self.port, self._process = folder, free_port(), None

    def _start(self, command):
        self.close()
        with (self.folder / "output").open("ab") as output:
            self._process = subprocess.Popen(command, stdout=output, stderr=output)
        until(self._listens)

    def _listens(self):
        assert self._process.poll() is None, self.output()
        with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", self.port)):
            return True

    def output(self):
        return (self.folder / "output").read_text()

    def close(self):
        if self._process:
            self._process.kill()
            self._process.wait()


class Nginx(_Proxy):
    """Routes one host name to a server, and answers 404 for every other name."""

    def __init__(self, folder, server_port, name="localhost", has_tls=True):
        super().__init__(folder)
        self.url = f"http{'s' if has_tls else ''}://{name}:{self.port}"
        self.certificate, self._key = certificate(folder, name)
        self._name, self._server_port = name, server_port
        self._listen = f"127.0.0.1:{self.port}{' ssl' if has_tls else ''}"

    def start(self, without=(), extra="", name=None):
        """Start or restart nginx. `without` names the guide's directives to leave out."""
        site = _replaced(
            guide_block("nginx", "proxy_pass"),
            {
                "443 ssl": self._listen,
                PUBLIC_NAME: name or self._name,
                ":7420": f":{self._server_port}",
                "/etc/ssl/surefoot": self.folder,
            },
        )
        for directive in without:
            site, count = re.subn(rf"{directive} [^;]*;", "", site)
            assert count
        site = _replaced(site, {"location / {": f"location / {{ {extra}"})
        temporary = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (self.folder / "nginx.conf").write_text(f"""
            daemon off; master_process off; pid nginx.pid; error_log stderr;
            {"user root;" if os.geteuid() == 0 else ""}
            events {{}}
            http {{
                access_log access.log;
                {" ".join(f"{each}_temp_path {each};" for each in temporary)}
                server {{
                    listen {self._listen} default_server;
                    ssl_certificate {self.certificate}; ssl_certificate_key {self._key};
                    return 404;
                }}
                {site}
            }}""")
        self._start([_program("nginx"), "-p", self.folder, "-c", "nginx.conf"])
        return self

    def count(self, path, status):
        """Count the finished requests that got this status, for paths that start with `path`."""
        log = (self.folder / "access.log").read_text()
        return len(re.findall(rf' {path}\S* HTTP/1\.1" {status} ', log))


class Tinyproxy(_Proxy):
    """A forward proxy that wants the login ann:s3cret."""

    def start(self, prefix=(), extra=""):
        settings = f"Listen 127.0.0.1\nPort {self.port}\nBasicAuth ann s3cret\nTimeout 600\n"
        (path := self.folder / "tinyproxy.conf").write_text(
            f"{settings}LogLevel Connect\n{extra}\n"
        )
        self._start([*prefix, _program("tinyproxy"), "-d", "-c", path])
        return self

    def variables(self, login="ann:s3cret@"):
        url = f"http://{login}127.0.0.1:{self.port}"
        return {"HTTPS_PROXY": url, "HTTP_PROXY": url}


def knowing_names(folder, *names):
    """Return a prefix for commands to which these host names mean 127.0.0.1."""
    (hosts := folder / "hosts").write_text(f"127.0.0.1 localhost {' '.join(names)}\n")
    script = 'mount --bind "$0" /etc/hosts && exec "$@"'
    return ["unshare", "--mount", "sh", "-c", script, str(hosts)]


@contextmanager
def isolated_cluster(folder):
    """Yield a cluster in a network of its own, where looking up a made-up name reaches nobody."""
    with (
        private_network(),
        closing(Surefoot(folder)) as sf,
        closing(Cluster(sf)) as cluster,
    ):
        sf.env = {k: v for k, v in sf.env.items() if not k.lower().endswith("_proxy")}
        yield cluster

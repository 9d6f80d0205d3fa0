"""A real image registry, with TLS and a login, in the namespaces of the container runtimes."""

import base64
import json
import subprocess

from tests.support.harness import until
from tests.support.runtimes import TAG
from tests.support.services import certificate, free_port, program


class Registry:
    """It also stands in for Docker Hub, as podman's mirror for that name."""

    def __init__(self, runtimes, folder):
        folder.mkdir()
        self.address = f"127.0.0.1:{free_port()}"
        self._runtimes, self._folder = runtimes, folder
        cert, key = certificate(folder)
        (folder / "users").write_text(runtimes.run(program("htpasswd"), "-Bbn", "me", "sesame"))
        settings = {
            "version": 0.1,
            "storage": {"filesystem": {"rootdirectory": str(folder / "blobs")}},
            "http": {"addr": self.address, "tls": {"certificate": str(cert), "key": str(key)}},
            "auth": {"htpasswd": {"realm": "test", "path": str(folder / "users")}},
        }
        (folder / "registry.yml").write_text(json.dumps(settings))
        login = {"auth": base64.b64encode(b"me:sesame").decode()}
        (folder / "config.json").write_text(json.dumps({"auths": {self.address: login}}))
        mirror = f'[[registry]]\nprefix = "docker.io"\nlocation = "{self.address}"\n'
        (folder / "registries.conf").write_text(mirror)
        self.env = {
            "SSL_CERT_FILE": str(cert),
            "REGISTRY_AUTH_FILE": str(folder / "config.json"),
            "DOCKER_CONFIG": str(folder),
            "APPTAINER_AUTH_FILE": str(folder / "config.json"),
            "CONTAINERS_REGISTRIES_CONF": str(folder / "registries.conf"),
        }
        serve = [program("docker-registry"), "serve", folder / "registry.yml"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self._service = subprocess.Popen([*runtimes.prefix, *serve], **quiet)
        until(lambda: self.address in runtimes.run("ss", "-ltn"))

    def push(self, name, version, *changes, as_index=False):
        """Serve an image whose file /version has this text. podman keeps no copy of it."""
        run, built, remote = self._runtimes.run, f"{TAG}-pushed", f"{self.address}/{name}"
        self._runtimes.build(version, built, None, *changes)
        flags = ("--quiet", "--tls-verify=false", "--creds=me:sesame")
        if as_index:
            run("podman", "manifest", "create", "index")
            run("podman", "manifest", "add", "index", f"containers-storage:{built}")
            run(
                "podman", "manifest", "push", *flags, "--all", "--rm", "index", f"docker://{remote}"
            )
        else:
            run("podman", "push", *flags, built, remote)
        run("podman", "rmi", built)
        return remote

    def close(self):
        self._service.terminate()
        self._service.wait()

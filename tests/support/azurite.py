"""Azurite, Microsoft's own stand-in for Azure Blob Storage, on a port of its own on loopback."""

import base64
import hmac
import os
import re
import subprocess
from email.utils import formatdate
from http.client import HTTPConnection
from itertools import count
from urllib.parse import quote, urlencode

from tests.support.harness import until
from tests.support.services import INSTALLED, free_port, program

_ACCOUNT, _SECRET = "testaccount", b"testsecret"


class Azurite:
    """It has the methods of `Minio`. A container is called a bucket, and a path starts with one."""

    scheme = "az"

    def __init__(self, folder):
        self.port = free_port()
        self.keys = {
            "AZURE_STORAGE_ACCOUNT_NAME": _ACCOUNT,
            "AZURE_STORAGE_ACCOUNT_KEY": base64.b64encode(_SECRET).decode(),
            "AZURE_STORAGE_ENDPOINT": f"http://127.0.0.1:{self.port}/{_ACCOUNT}",
            # A store with no key would otherwise ask the real metadata address.
            "AZURE_MSI_ENDPOINT": "http://127.0.0.1:1",
        }
        self._folder = folder
        self._names = count()
        self.start()

    def start(self):
        command = [program("azurite-blob", str(INSTALLED.parents[1] / "azurite/node_modules/.bin"))]
        # Without this flag, Azurite reports to its makers.
        command += ["--disableTelemetry", "--skipApiVersionCheck", "--silent"]
        command += ["--blobHost", "127.0.0.1", "--blobPort", str(self.port)]
        accounts = f"{_ACCOUNT}:{self.keys['AZURE_STORAGE_ACCOUNT_KEY']}"
        self._process = subprocess.Popen(
            command,
            cwd=self._folder,
            env={"PATH": os.environ["PATH"], "AZURITE_ACCOUNTS": accounts},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        until(self._answers)

    def _answers(self):
        assert self._process.poll() is None
        try:
            return self._request("GET", "", {"comp": "list"}) is not None
        except ConnectionError:
            return False

    def _request(self, method, path, query=(), data=b"", headers=()):
        """Send a request that is signed with the account's key. Return the body of a success."""
        query, path = sorted(dict(query).items()), f"/{_ACCOUNT}/{quote(path)}"
        headers = dict(headers, **{"x-ms-version": "2023-11-03"})
        headers["x-ms-date"] = formatdate(usegmt=True)
        lines = [method, "", "", str(len(data) or ""), *[""] * 8]
        lines += [f"{name}:{value}" for name, value in sorted(headers.items())]
        lines += [f"/{_ACCOUNT}{path}", *(f"{name}:{value}" for name, value in query)]
        signature = base64.b64encode(hmac.digest(_SECRET, "\n".join(lines).encode(), "sha256"))
        headers["Authorization"] = f"SharedKey {_ACCOUNT}:{signature.decode()}"
        connection = HTTPConnection("127.0.0.1", self.port)
        try:
            target = f"{path}?{'&'.join(f'{name}={value}' for name, value in query)}"
            connection.request(method, target.rstrip("?"), data, headers)
            answer = connection.getresponse()
            return answer.read() if answer.status < 300 else None
        finally:
            connection.close()

    def signature_for(self, bucket):
        """A shared access signature that allows everything in one container."""
        query = {"sp": "racwdl", "se": "2099-01-01T00:00:00Z", "sv": "2020-12-06", "sr": "c"}
        lines = [query["sp"], "", query["se"], f"/blob/{_ACCOUNT}/{bucket}", "", "", ""]
        lines += [query["sv"], query["sr"], *[""] * 7]
        signature = base64.b64encode(hmac.digest(_SECRET, "\n".join(lines).encode(), "sha256"))
        return urlencode(query | {"sig": signature})

    def new_bucket(self):
        name = f"bucket{next(self._names)}"
        assert self._request("PUT", name, {"restype": "container"}) is not None
        return name

    def put(self, path, data, *headers):
        headers = dict(each.split(": ") for each in ("x-ms-blob-type: BlockBlob", *headers))
        assert self._request("PUT", path, data=data, headers=headers) is not None

    def get(self, path):
        return self._request("GET", path)

    def keys_in(self, bucket):
        listing = self._request("GET", bucket, {"restype": "container", "comp": "list"})
        return re.findall("<Name>([^<]*)", listing.decode())

    def close(self):
        self._process.kill()
        self._process.wait()

"""Log in to Kubernetes, and log in again when the credentials expire or are refused.

A login plug-in is a program that the kubeconfig names, and that prints a token or a certificate.
The client library would run it with no timeout and without the operator's cloud settings, and
supports neither the plug-ins' current API version nor certificates.
"""

import json
import os
import shutil
import time
from base64 import b64encode
from collections.abc import Callable, Mapping
from datetime import datetime
from math import inf
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from lightkube import ApiError, Client, KubeConfig
from lightkube.config.models import Cluster, NameValue, User

from surefoot.engines import subprocesses
from surefoot.engines.kubeconfig import Target, find_target
from surefoot.engines.pods import PodOptions
from surefoot.engines.protocol import EngineError, describe_validation_error, seconds_in

T = TypeVar("T")
_GROUP = "client.authentication.k8s.io"
_VERSIONS = (f"{_GROUP}/v1", f"{_GROUP}/v1beta1", f"{_GROUP}/v1alpha1")
_SHOWN_TO_PLUG_INS = (
    *("server", "tls-server-name", "insecure-skip-tls-verify", "certificate-authority-data"),
    "proxy-url",
)
_RENEW_EARLY_SECONDS = 10.0


class _PlugIn(msgspec.Struct, rename="camel"):
    api_version: str
    command: str
    args: list[str] | None = None
    env: list[NameValue] | None = None
    install_hint: str | None = None
    interactive_mode: str | None = None
    provide_cluster_info: bool = False


class _Credentials(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


class _Answer(msgspec.Struct):
    status: _Credentials


class Session:
    """Makes calls to the Kubernetes API with credentials that are current."""

    def __init__(self, options: PodOptions, environment: Mapping[str, str]) -> None:
        self._options = options
        self._environment = environment
        self._seconds = seconds_in("timeout", options.timeout)
        self._target = find_target(options.kubeconfig, options.context, environment)
        self.namespace = options.namespace or self._target.namespace or "default"
        self._client: Client | None = None
        self._renew_at = inf

    def call(self, doing: str, work: Callable[[Client], T]) -> T:
        """Run `work`, and turn any failure into an `EngineError` that says what it was doing."""
        try:
            try:
                return work(self._logged_in())
            except ApiError as error:
                if error.status.code != 401:
                    raise
                self.close()  # The request had no effect, so it is safe to repeat.
                return work(self._logged_in())
        except EngineError:
            raise
        except ApiError as error:
            raise EngineError(f"Kubernetes refused to {doing}: {error.status.message}") from None
        except Exception as error:
            # The error comes from the network or TLS, which is how an old certificate is refused.
            self.close()
            cause = str(error) or repr(error)
            if "tls-server-name" in self._target.cluster and "CERTIFICATE_VERIFY" in cause:
                cause += ". Surefoot does not support the kubeconfig's tls-server-name"
            raise EngineError(f"cannot {doing}: {cause}") from None

    def close(self) -> None:
        client, self._client = self._client, None
        if client:
            client.close()

    def _logged_in(self) -> Client:
        if time.time() >= self._renew_at:
            self.close()
        if self._client is None:
            # The files may have new credentials. The context stays the same, because a pool must
            # not follow `kubectl config use-context` to a cluster that does not have its pods.
            path, context = self._options.kubeconfig, self._target.context
            self._target = target = find_target(path, context, self._environment)
            user, self._renew_at = self._user_of(target)
            config = KubeConfig.from_one(
                cluster=msgspec.convert(target.cluster, Cluster), user=user
            )
            self._client = Client(config, self.namespace, proxy=target.cluster.get("proxy-url"))
        return self._client

    def _user_of(self, target: Target) -> tuple[User, float]:
        """Return the credentials for a target, and the time at which to renew them."""
        fields = dict(target.user)
        if provider := fields.get("auth-provider"):
            raise EngineError(
                f"the kubeconfig logs in with the auth-provider {provider.get('name')}, which is "
                "not supported. Use a login plug-in (exec), such as kubelogin, or a token"
            )
        if "as" in fields:
            raise EngineError(
                "the kubeconfig's user acts as another user (as), which is not supported. Use "
                "that user's own credentials"
            )
        written = fields.pop("exec", None)
        user = msgspec.convert(fields, User)
        if not written or user.token or user.token_file:
            return user, inf
        try:
            plug_in = msgspec.convert(written, _PlugIn)
        except msgspec.ValidationError as error:
            raise EngineError(describe_validation_error(error, "the kubeconfig's exec")) from None
        given = _run(plug_in, target, self._environment, self._seconds)
        user.token = given.token or None
        if given.client_certificate_data and given.client_key_data:
            user.client_cert_data = b64encode(given.client_certificate_data.encode()).decode()
            user.client_key_data = b64encode(given.client_key_data.encode()).decode()
        expires = given.expiration_timestamp
        return user, expires.timestamp() - _RENEW_EARLY_SECONDS if expires else inf


def _run(
    plug_in: _PlugIn, target: Target, environment: Mapping[str, str], seconds: float
) -> _Credentials:
    name = f"the login plug-in {plug_in.command}"
    if plug_in.api_version not in _VERSIONS:
        raise EngineError(
            f"{name} has the apiVersion {plug_in.api_version}, but only "
            f"{' and '.join(_VERSIONS[:2])} are supported"
        )
    if plug_in.interactive_mode == "Always":
        raise EngineError(
            f"{name} needs a terminal (interactiveMode: Always), and the server has none. Use a "
            "kubeconfig with a service account's token"
        )
    spec: dict[str, Any] = {"interactive": False}
    if plug_in.provide_cluster_info:
        spec["cluster"] = _cluster_info(target.cluster)
    request = {"apiVersion": plug_in.api_version, "kind": "ExecCredential", "spec": spec}
    variables = {**environment, **{each.name: each.value for each in plug_in.env or ()}}
    variables["KUBERNETES_EXEC_INFO"] = json.dumps(request)
    if not (program := shutil.which(plug_in.command, path=environment.get("PATH", os.defpath))):
        hint = plug_in.install_hint or "Install it, or restart the server with it on the PATH"
        raise EngineError(f"{name} was not found on the server's machine. {hint}")
    argv = [program, *(plug_in.args or ())]
    try:
        printed = subprocesses.run(name, argv, variables, seconds, is_stdout_secret=True)
    except EngineError as error:
        # This also turns a timeout into a plain refusal, because no request has been sent yet.
        raise EngineError(
            f"{error}. If it waits for you to sign in, run kubectl once on the server's machine"
        ) from None
    try:
        given = msgspec.json.decode(printed, type=_Answer).status
    except msgspec.DecodeError:
        raise EngineError(f"{name} did not print an ExecCredential in JSON") from None
    if not (given.token or (given.client_certificate_data and given.client_key_data)):
        raise EngineError(f"{name} gave neither a token nor a certificate with its key")
    return given


def _cluster_info(cluster: dict[str, Any]) -> dict[str, Any]:
    info = {name: cluster[name] for name in _SHOWN_TO_PLUG_INS if name in cluster}
    if path := cluster.get("certificate-authority"):
        info["certificate-authority-data"] = b64encode(Path(path).read_bytes()).decode()
    for each in cluster.get("extensions", ()):
        if each.get("name") == f"{_GROUP}/exec":
            info["config"] = each.get("extension")
    return info

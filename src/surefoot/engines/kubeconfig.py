"""Find the cluster and the user of a Kubernetes context, by the rules that `kubectl` follows.

The client library reads only one file, and drops the fields that a login plug-in needs.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from lightkube import ConfigError, KubeConfig
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from surefoot.engines.protocol import EngineError, describe_validation_error
from surefoot.spec.text import quoted, suggestion

_KINDS = ("context", "cluster", "user")
_PATH_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


class Target(NamedTuple):
    """One context, with its cluster and its user as the kubeconfig has them."""

    context: str | None
    """None for the service account of the server's own pod."""
    namespace: str | None
    cluster: dict[str, Any]
    user: dict[str, Any]


class _Entry(msgspec.Struct):
    name: str
    context: dict[str, Any] | None = None
    cluster: dict[str, Any] | None = None
    user: dict[str, Any] | None = None


class _File(msgspec.Struct, rename="kebab"):
    current_context: str | None = None
    contexts: list[_Entry] | None = None
    clusters: list[_Entry] | None = None
    users: list[_Entry] | None = None


def find_target(path: str | None, context: str | None, environment: Mapping[str, str]) -> Target:
    listed = [path] if path else [*filter(None, environment.get("KUBECONFIG", "").split(":"))]
    if not listed and (own := _service_account()):
        return own
    listed = [os.path.expanduser(each) for each in listed or ["~/.kube/config"]]
    if not (paths := [*filter(os.path.exists, listed)]):
        raise EngineError(
            f"there is no kubeconfig at {' or '.join(listed)}. Give its absolute path in the "
            "kubeconfig option"
        )
    # The first file that has a name, or a current context, wins.
    named: dict[str, dict[str, dict[str, Any]]] = {kind: {} for kind in _KINDS}
    for each in paths:
        file = _read(each)
        context = context or file.current_context
        for kind in _KINDS:
            for entry in getattr(file, f"{kind}s") or ():
                fields = _with_absolute_paths(getattr(entry, kind) or {}, os.path.dirname(each))
                named[kind].setdefault(entry.name, fields)
    where = " or ".join(paths)
    if not context:
        raise EngineError(f"there is no current-context in {where}. Set the context option")

    def look_up(kind: str, name: str) -> dict[str, Any]:
        if name not in named[kind]:
            hint = suggestion(name, sorted(named[kind]))
            raise EngineError(f"there is no {kind} {quoted(name)} in {where}. {hint}")
        return named[kind][name]

    chosen = look_up("context", context)
    cluster = look_up("cluster", chosen.get("cluster", ""))
    if not cluster.get("server"):
        raise EngineError(f"the cluster of the context {quoted(context)} has no server in {where}")
    user = look_up("user", chosen["user"]) if chosen.get("user") else {}
    return Target(context, chosen.get("namespace"), cluster, user)


def _service_account() -> Target | None:
    with suppress(ConfigError):
        own = KubeConfig.from_service_account().get()
        assert own
        return Target(None, own.namespace, *map(msgspec.to_builtins, (own.cluster, own.user)))
    return None


def _read(path: str) -> _File:
    try:
        with open(path, "rb") as file:
            return msgspec.convert(YAML(typ="safe", pure=True).load(file) or {}, _File)
    except OSError as error:
        raise EngineError(f"cannot read the kubeconfig {path}: {error.strerror}") from None
    except YAMLError as error:
        # The parser's own message may quote the line, and the line may hold a key.
        mark = getattr(error, "problem_mark", None)
        at = f", at line {mark.line + 1}" if mark else ""
        raise EngineError(f"the kubeconfig {path} is not valid YAML{at}") from None
    except msgspec.ValidationError as error:
        raise EngineError(describe_validation_error(error, f"the kubeconfig {path} ")) from None


def _with_absolute_paths(fields: dict[str, Any], folder: str) -> dict[str, Any]:
    """Resolve an entry's paths, which are relative to the file that the entry came from."""
    fields = {name: value for name, value in fields.items() if value not in (None, "")}
    for name in fields.keys() & _PATH_FIELDS:
        fields[name] = os.path.join(folder, fields[name])
    plug_in = fields.get("exec")
    if isinstance(plug_in, dict) and "/" in str(plug_in.get("command")):
        fields["exec"] = plug_in | {"command": os.path.join(folder, plug_in["command"])}
    return fields

"""Build the definition of an agent's pod.

The pod is built from typed objects, so no value from a pool file is ever parsed as YAML here.
"""

import re
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec
from lightkube.models import core_v1 as core
from lightkube.models.meta_v1 import ObjectMeta
from lightkube.resources.core_v1 import Pod

from surefoot.engines.protocol import EngineError, Launch, Pool, describe_validation_error

T = TypeVar("T")
CONTAINER = "agent"
POOL_LABEL, NODE_ANNOTATION = "surefoot/pool", "surefoot/node"
TOKEN_KEY = "token"
_GRACE_SECONDS = 60
_AGENT_BYTES = 128 << 20
_SPARE_MEMORY_DIVISOR = 16


class PodOptions(msgspec.Struct):
    """The Kubernetes engine's options in a pool file."""

    image: str | None = None
    namespace: str | None = None
    context: str | None = None
    kubeconfig: str | None = None
    node_selector: dict[str, str] = {}
    tolerations: list[dict[str, Any]] = []
    gpu_resource: str = "nvidia.com/gpu"
    template: dict[str, Any] = {}
    timeout: str = "1m"


def name_of(id_: str) -> str:
    """Convert an id to a name with only the characters that Kubernetes allows.

    The random part of an id keeps two converted names from being the same.
    """
    return "surefoot-" + re.sub(r"[^a-z0-9]+", "-", id_.lower()).strip("-")


def pod_for(pool: Pool, options: PodOptions, launch: Launch, command: list[str]) -> Pod:
    written = options.template.get("spec", {})
    spec_written = {"containers": [], **written} if isinstance(written, dict) else written
    template = _typed({**options.template, "spec": spec_written}, core.PodTemplateSpec, "template")
    spec, metadata = template.spec, template.metadata or ObjectMeta()
    assert spec
    agent = next((each for each in spec.containers if each.name == CONTAINER), None)
    if agent is None:
        spec.containers.insert(0, agent := core.Container(name=CONTAINER))
    ours = {
        "metadata.name": metadata.name,
        "metadata.namespace": metadata.namespace,
        "spec.restartPolicy": spec.restartPolicy not in (None, "Never"),
        "the agent's command": agent.command or agent.args,
    }
    if taken := [field for field, value in ours.items() if value]:
        raise EngineError(f"the template cannot set {taken[0]}, because Surefoot sets it")
    metadata.name = name_of(launch.node)
    metadata.labels = {**(metadata.labels or {}), POOL_LABEL: name_of(pool.prefix)}
    metadata.annotations = {**(metadata.annotations or {}), NODE_ANNOTATION: launch.node}
    _fill_agent(agent, pool, options, metadata.name)
    # Escape `$`, because Kubernetes would expand $(NAME), and the token is in a variable.
    agent.command = [word.replace("$", "$$") for word in command]
    spec.restartPolicy = "Never"
    spec.nodeSelector = {**(spec.nodeSelector or {}), **options.node_selector}
    tolerations = _typed(options.tolerations, list[core.Toleration], "tolerations")
    spec.tolerations = [*(spec.tolerations or ()), *tolerations]
    if spec.automountServiceAccountToken is None:
        spec.automountServiceAccountToken = False
    if spec.enableServiceLinks is None:
        # Otherwise a Service named surefoot would set SUREFOOT_ variables.
        spec.enableServiceLinks = False
    if spec.terminationGracePeriodSeconds is None:
        spec.terminationGracePeriodSeconds = _GRACE_SECONDS
    _add_scratch(spec, agent, pool.scratch)
    for host in launch.avoid_hosts:
        _avoid(spec, host)
    return Pod(metadata=metadata, spec=spec)


def _fill_agent(agent: core.Container, pool: Pool, options: PodOptions, secret: str) -> None:
    agent.image = options.image or agent.image
    if not agent.image:
        raise EngineError('"image" is missing: name a container image that has Surefoot installed')
    source = core.EnvVarSource(secretKeyRef=core.SecretKeySelector(key=TOKEN_KEY, name=secret))
    agent.env = [*(agent.env or ()), core.EnvVar(name="SUREFOOT_TOKEN", valueFrom=source)]
    limits = {"memory": pool.memory_bytes, options.gpu_resource: pool.gpus}
    requests = {
        "cpu": f"{round(pool.cpus * 1000)}m",
        "ephemeral-storage": pool.disk_bytes,
        **limits,
    }
    # Jobs are offered all of the requested memory, so the limit adds some. That is for the agent,
    # and gives the keeper time to stop a greedy job before the kernel kills the whole container.
    if pool.memory_bytes:
        spare = max(_AGENT_BYTES, pool.memory_bytes // _SPARE_MEMORY_DIVISOR)
        limits["memory"] = pool.memory_bytes + spare
    resources = agent.resources = agent.resources or core.ResourceRequirements()
    resources.requests = (resources.requests or {}) | {k: str(v) for k, v in requests.items() if v}
    resources.limits = (resources.limits or {}) | {k: str(v) for k, v in limits.items() if v}


def _add_scratch(spec: core.PodSpec, agent: core.Container, scratch: str | None) -> None:
    path, mounts = (scratch or "/tmp").rstrip("/"), agent.volumeMounts or []
    is_mounted = any(f"{path}/".startswith(each.mountPath.rstrip("/") + "/") for each in mounts)
    if path and "$" not in path and not is_mounted:
        volume = core.Volume(name="surefoot-scratch", emptyDir=core.EmptyDirVolumeSource())
        spec.volumes = [*(spec.volumes or ()), volume]
        agent.volumeMounts = [core.VolumeMount(mountPath=path, name=volume.name), *mounts]


def _avoid(spec: core.PodSpec, host: str) -> None:
    spec.affinity = spec.affinity or core.Affinity()
    affinity = spec.affinity.nodeAffinity = spec.affinity.nodeAffinity or core.NodeAffinity()
    other = core.NodeSelectorRequirement(key="metadata.name", operator="NotIn", values=[host])
    affinity.preferredDuringSchedulingIgnoredDuringExecution = [
        *(affinity.preferredDuringSchedulingIgnoredDuringExecution or ()),
        core.PreferredSchedulingTerm(core.NodeSelectorTerm(matchFields=[other]), weight=100),
    ]


def _typed(written: Any, kind: type[T], where: str) -> T:
    try:
        typed = msgspec.convert(written, kind, strict=False)
    except msgspec.ValidationError as error:
        raise EngineError(describe_validation_error(error, where)) from None
    if unknown := next(_dropped(written, msgspec.to_builtins(typed), where), None):
        raise EngineError(f"{unknown} is not a known Kubernetes field")
    return typed


def _dropped(written: Any, kept: Any, where: str) -> Iterator[str]:
    if isinstance(written, list):
        for at, pair in enumerate(zip(written, kept, strict=True)):
            yield from _dropped(*pair, f"{where}[{at}]")
    if isinstance(written, dict):
        for key, value in written.items():
            yield from (
                _dropped(value, kept[key], f"{where}.{key}") if key in kept else [f"{where}.{key}"]
            )

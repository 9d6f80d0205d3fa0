"""An engine that runs agents as Kubernetes pods.

Each pod owns the Secret that holds its token, so Kubernetes removes the two together.
"""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from lightkube import ApiError, Client, KubeConfig
from lightkube.models.core_v1 import ContainerStatus
from lightkube.models.meta_v1 import ObjectMeta, OwnerReference
from lightkube.resources.core_v1 import Event, Pod, Secret

from surefoot.engines import pods
from surefoot.engines.protocol import Engine, EngineError, Launch, Pool
from surefoot.protocol.pools import Allocation

_NEVER_STARTS = ("ErrImageNeverPull", "ImagePullBackOff", "InvalidImageName")
_LOG_LINES = 200
# At lower levels, httpx2 would log every listing.
logging.getLogger("httpx2").setLevel(logging.WARNING)


@contextmanager
def _as_engine_errors(doing: str) -> Iterator[None]:
    try:
        yield
    except EngineError:
        raise
    except ApiError as error:
        raise EngineError(f"Kubernetes refused to {doing}: {error.status.message}") from None
    except Exception as error:
        # The error may come from the network, TLS, a kubeconfig or a login plug-in.
        raise EngineError(f"cannot {doing}: {str(error) or repr(error)}") from None


class Kubernetes(Engine):
    """Run each node as a pod, through the Kubernetes API."""

    round_seconds = 5.0
    default_agent = ("surefoot",)

    def __init__(self, pool: Pool) -> None:
        super().__init__(pool)
        self._options = options = pool.options_as(pods.PodOptions)
        self._example = Launch(node=f"{pool.prefix}0", arguments=(), servers="", token="none")
        self._pod(self._example)
        self._containers_to_report: dict[str | None, ContainerStatus | None] = {}
        with _as_engine_errors("find credentials for Kubernetes"):
            path = options.kubeconfig or os.environ.get("KUBECONFIG", "").partition(os.pathsep)[0]
            config = KubeConfig.from_file(path) if path else KubeConfig.from_env()
            self._client = Client(config.get(options.context), namespace=options.namespace)

    def _pod(self, launch: Launch) -> Pod:
        return pods.pod_for(self.pool, self._options, launch, [*self.command(launch)])

    def check(self) -> None:
        self._create(self._example, dry_run=True)
        self.list()

    def launch(self, launch: Launch) -> str:
        return f"as pod {self._create(launch, dry_run=False)} in {self._client.namespace}"

    def _create(self, launch: Launch, dry_run: bool) -> str:
        with _as_engine_errors("create a pod"):
            made = self._client.create(self._pod(launch), dry_run=dry_run).metadata
        assert made and made.name and made.uid
        owner = OwnerReference(apiVersion="v1", kind="Pod", name=made.name, uid=made.uid)
        metadata = ObjectMeta(name=made.name, labels=made.labels, ownerReferences=[owner])
        secret = Secret(
            metadata=metadata, stringData={pods.TOKEN_KEY: launch.token}, immutable=True
        )
        with _as_engine_errors("create a secret"):
            self._client.create(secret, dry_run=dry_run)
        return made.name

    def list(self) -> Sequence[Allocation]:
        with _as_engine_errors("list pods"):
            labels = {pods.POOL_LABEL: pods.name_of(self.pool.prefix)}
            found = [*self._client.list(Pod, labels={**labels})]
        self._containers_to_report = {
            pod.metadata.name: _container_to_report(pod) for pod in found if pod.metadata
        }
        return [each for each in map(_allocation, found) if self.pool.owns(each.node)]

    def stop(self, allocations: Sequence[Allocation]) -> None:
        for each in allocations:
            with _as_engine_errors("delete a pod"):
                try:
                    self._client.delete(Pod, each.handle)
                except ApiError as error:
                    if error.status.code != 404:
                        raise

    def account(self, node: str) -> str:
        name = pods.name_of(node)
        with _as_engine_errors("list events"):
            events = [*self._client.list(Event, fields={"involvedObject.name": name})]
        events.sort(key=lambda e: (e.type == "Warning", str(e.lastTimestamp or e.eventTime)))
        lines = [f"{each.type} {each.reason}: {each.message}\n" for each in events]
        container = (
            reported.name if (reported := self._containers_to_report.get(name)) else pods.CONTAINER
        )
        try:
            with _as_engine_errors("read a pod's log"):
                log = [*self._client.log(name, container=container, tail_lines=_LOG_LINES)]
            lines += log or [f"the container {container} printed nothing"]
        except EngineError as error:
            # A container that never started has no log, and the pod's events say why.
            lines.insert(0, f"{error}\n")
        return "".join(lines)

    def close(self) -> None:
        self._client.close()


def _container_to_report(pod: Pod) -> ContainerStatus | None:
    """Return the status of the container that best explains the pod's state.

    That is an init container that has failed or cannot start, or else the agent's container.
    """
    assert pod.status
    for each in pod.status.initContainerStatuses or ():
        waiting, ended = (each.state.waiting, each.state.terminated) if each.state else (None, None)
        has_failed = ended and ended.exitCode and pod.status.phase == "Failed"
        if (has_failed and not each.restartCount) or (waiting and waiting.reason in _NEVER_STARTS):
            return each
    return next((c for c in pod.status.containerStatuses or () if c.name == pods.CONTAINER), None)


def _allocation(pod: Pod) -> Allocation:
    assert pod.metadata and pod.metadata.name and pod.spec and pod.status
    name, host, status = pod.metadata.name, pod.spec.nodeName, pod.status
    node = (pod.metadata.annotations or {}).get(pods.NODE_ANNOTATION, "")
    reported = _container_to_report(pod)
    state = reported.state if reported else None
    waiting, ended = (state.waiting, state.terminated) if state else (None, None)
    unscheduled = [c for c in status.conditions or () if c.type == "PodScheduled" and not host]
    words = [status.reason, status.message]
    for part in filter(None, (*unscheduled, waiting, ended)):
        words += (part.reason, part.message)
    if reported and ended:
        words.append(f"the container {reported.name} exited with code {ended.exitCode}")
    phase = "being deleted" if pod.metadata.deletionTimestamp else status.phase
    detail = ": ".join(filter(None, (f"pod {name} is {phase}", *words)))
    if (
        ended
        or status.phase in ("Succeeded", "Failed")
        or (waiting and waiting.reason in _NEVER_STARTS)
    ):
        return Allocation(node, "ended", detail, name, host)
    return Allocation(node, "running" if host else "queued", detail, name, host)

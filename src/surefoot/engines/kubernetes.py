"""An engine that runs agents as Kubernetes pods.

Each pod owns the Secret that holds its token, so Kubernetes removes the two together.
"""

import logging
from collections.abc import Sequence
from functools import partial

from lightkube import ApiError, Client
from lightkube.models.core_v1 import ContainerStatus
from lightkube.models.meta_v1 import ObjectMeta, OwnerReference
from lightkube.resources.core_v1 import Event, Pod, Secret

from surefoot.engines import pods
from surefoot.engines.kubernetes_login import Session
from surefoot.engines.protocol import Engine, EngineError, Launch, Pool
from surefoot.protocol.pools import Allocation

_NEVER_STARTS = ("ErrImageNeverPull", "InvalidImageName")
# The kubelet keeps trying after these, and a registry's outage or rate limit can pass. The pool's
# start timeout ends the wait.
_MAY_START_LATER = ("ErrImagePull", "ImagePullBackOff", "CreateContainerConfigError")
_LOG_LINES = 200
# At lower levels, httpx2 would log every listing.
logging.getLogger("httpx2").setLevel(logging.WARNING)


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
        self._session = Session(options, pool.environment)

    def _pod(self, launch: Launch) -> Pod:
        return pods.pod_for(self.pool, self._options, launch, [*self.command(launch)])

    def check(self) -> None:
        self._create(self._example, dry_run=True)
        self.list()

    def launch(self, launch: Launch) -> str:
        return f"as pod {self._create(launch, dry_run=False)} in {self._session.namespace}"

    def _create(self, launch: Launch, dry_run: bool) -> str:
        pod, call = self._pod(launch), self._session.call
        made = call("create a pod", lambda client: client.create(pod, dry_run=dry_run)).metadata
        assert made and made.name and made.uid
        owner = OwnerReference(apiVersion="v1", kind="Pod", name=made.name, uid=made.uid)
        metadata = ObjectMeta(name=made.name, labels=made.labels, ownerReferences=[owner])
        secret = Secret(
            metadata=metadata, stringData={pods.TOKEN_KEY: launch.token}, immutable=True
        )
        call("create a secret", lambda client: client.create(secret, dry_run=dry_run))
        return made.name

    def list(self) -> Sequence[Allocation]:
        labels = {pods.POOL_LABEL: pods.name_of(self.pool.prefix)}
        found = self._session.call(
            "list pods", lambda client: [*client.list(Pod, labels={**labels})]
        )
        self._containers_to_report = {
            pod.metadata.name: _container_to_report(pod) for pod in found if pod.metadata
        }
        return [each for each in map(_allocation, found) if self.pool.owns(each.node)]

    def stop(self, allocations: Sequence[Allocation]) -> None:
        for each in allocations:
            self._session.call("delete a pod", partial(_delete, each.handle))

    def account(self, node: str) -> str:
        name = pods.name_of(node)
        events = self._session.call(
            "list events",
            lambda client: [*client.list(Event, fields={"involvedObject.name": name})],
        )
        events.sort(key=lambda e: (e.type == "Warning", str(e.lastTimestamp or e.eventTime)))
        lines = [f"{each.type} {each.reason}: {each.message}\n" for each in events]
        container = (
            reported.name if (reported := self._containers_to_report.get(name)) else pods.CONTAINER
        )
        try:
            log = self._session.call(
                "read a pod's log",
                lambda client: [*client.log(name, container=container, tail_lines=_LOG_LINES)],
            )
            lines += log or [f"the container {container} printed nothing"]
        except EngineError as error:
            # A container that never started has no log, and the pod's events say why.
            lines.insert(0, f"{error}\n")
        return "".join(lines)

    def close(self) -> None:
        self._session.close()


def _delete(pod: str, client: Client) -> None:
    try:
        client.delete(Pod, pod)
    except ApiError as error:
        if error.status.code != 404:
            raise


def _container_to_report(pod: Pod) -> ContainerStatus | None:
    """Return the status of the container that best explains the pod's state.

    That is an init container that has failed or cannot start, or else the agent's container.
    """
    assert pod.status
    for each in pod.status.initContainerStatuses or ():
        waiting, ended = (each.state.waiting, each.state.terminated) if each.state else (None, None)
        has_failed = ended and ended.exitCode and pod.status.phase == "Failed"
        is_stuck = waiting and waiting.reason in (*_NEVER_STARTS, *_MAY_START_LATER)
        if (has_failed and not each.restartCount) or is_stuck:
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
        # A runtime may also give this reason if only a job was killed, some time earlier.
        is_oom = bool(ended and (ended.reason, ended.exitCode) == ("OOMKilled", 137))
        return Allocation(node, "ended", detail, name, host, ran_out_of_memory=is_oom)
    return Allocation(node, "running" if host else "queued", detail, name, host)

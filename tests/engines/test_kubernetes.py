import json
import sys
from pathlib import Path

import pytest

from tests.engines import contract, workflow
from tests.support.harness import gate, until
from tests.support.kubernetes import CHECKOUT, IMAGE, NAMESPACE, Kubernetes

pytestmark = [
    pytest.mark.one_ledger,
    pytest.mark.xdist_group("kubernetes"),
    pytest.mark.timeout(300),
]


@pytest.fixture(scope="module")
def kubernetes(tmp_path_factory):
    """Servers get only the role that the shipped manifests give."""
    rig = Kubernetes(tmp_path_factory.mktemp("kubernetes"))
    yield rig
    rig.close()


def apply(pools, rig, code=0, keys=None, **options):
    keys = {"node": {"cpus": 0.25}, "agent": rig.agent, **(keys or {})}
    section = rig.options(pools.sf.root) | options
    return pools.on(rig).apply("lab", "kubernetes", code, kubernetes=section, **keys)


def test_it_keeps_the_contract(sf, kubernetes):
    options = kubernetes.options(sf.work)
    contract.holds("kubernetes", sf.work, options, kubernetes.prefix, sf.env | kubernetes.env)
    until(lambda: kubernetes.held() == [])


def test_a_workflow_scales_up_from_zero_and_survives_a_deleted_pod(pools, kubernetes):
    workflow.scales_up_heals_and_leaves_nothing(
        pools,
        kubernetes,
        "kubernetes",
        node={"cpus": 0.5, "memory": "2G"},
        agent=kubernetes.agent,
        kubernetes=kubernetes.options(pools.sf.root / "outside"),
    )


def test_a_pod_has_what_its_pool_says_and_only_a_secret_has_its_token(sf, pools, kubernetes):
    awkward = 'x"}\n- {kind: Pod'
    template = kubernetes.options(sf.root)["template"] | {
        "metadata": {"annotations": {"note": awkward}}
    }
    toleration = {
        "key": "spot",
        "operator": "Exists",
        "effect": "NoExecute",
        "tolerationSeconds": 30,
    }
    keys = {"node": {"cpus": 0.25, "memory": "300M"}}
    selector = {"kubernetes.io/os": "linux"}
    apply(
        pools,
        kubernetes,
        keys=keys,
        template=template,
        tolerations=[toleration],
        node_selector=selector,
    )
    sf.detach("--cpus", 0.25, "--shell", gate())
    pools.until_nodes(1, "ready")

    listed = kubernetes.kubectl("get", "pods,secrets", "-n", NAMESPACE, "-o", "json")
    pod, secret = json.loads(listed)["items"]
    (agent,) = pod["spec"]["containers"]
    assert agent["resources"] == {
        "requests": {"cpu": "250m", "memory": str(300 << 20)},
        "limits": {"memory": str(428 << 20)},
    }
    assert toleration in pod["spec"]["tolerations"] and pod["spec"]["nodeSelector"] == selector
    assert pod["metadata"]["annotations"]["note"] == awkward
    assert agent["env"][0]["valueFrom"]["secretKeyRef"]["name"] == secret["metadata"]["name"]
    assert "sf_" not in json.dumps(pod)
    sf.touch()
    sf("wait", 1)


def test_a_pool_that_kubernetes_would_refuse_is_refused_in_its_words(sf, pools, kubernetes):
    stranger = kubernetes.kubeconfig("stranger", "wrong")
    for options, words in (
        (
            {"namespace": "nowhere", "kubeconfig": kubernetes.admin},
            'namespaces "nowhere" not found',
        ),
        ({"namespace": "default"}, 'cannot create resource "pods"'),
        ({"kubeconfig": stranger}, "Unauthorized"),
        ({"kubeconfig": "/missing"}, "/missing"),
        ({"node_selector": {"a": "b\nc: d"}}, "spec.nodeSelector: Invalid value"),
        ({"template": {"metadata": {"namespace": "default"}}}, "cannot set metadata.namespace"),
        ({"template": {"spec": {"hostNetwrk": True}}}, "template.spec.hostNetwrk is not a known"),
        (
            {"template": {"spec": {"hostNetwork": "perhaps"}}},
            "template.spec.hostNetwork: expected true or false",
        ),
    ):
        assert words in apply(pools, kubernetes, 2, **options).err
    assert pools.client.pools() == []


def test_a_pod_that_cannot_start_tells_its_events_and_pauses_the_pool(sf, pools, kubernetes):
    apply(pools, kubernetes, keys={"scale": {"max_failed_starts": 1}}, image="localhost/missing:1")
    sf.detach("--cpus", 0.25, "--", "true")
    until(lambda: sf.client.why("1").reason == "pool_paused")
    pools.until_empty()
    (node,) = pools.nodes()
    assert "ErrImageNeverPull" in node.evidence
    assert "Normal Scheduled: Successfully assigned" in sf("node", "logs", node.id).out


def test_a_failed_init_container_is_named_with_its_output(sf, pools, kubernetes):
    template = kubernetes.options(sf.root)["template"]
    broken = {"name": "fetch", "image": IMAGE, "command": ["sh", "-c", "echo no data; exit 3"]}
    template["spec"]["initContainers"] = [broken]
    apply(pools, kubernetes, keys={"scale": {"min": 1, "max_failed_starts": 1}}, template=template)
    (node,) = pools.until_nodes(1, "start_failed")
    assert node.evidence.endswith("the container fetch exited with code 3): no data")


def test_a_job_that_the_pods_limit_kills_ran_out_of_memory(sf, pools, kubernetes):
    apply(pools, kubernetes, keys={"node": {"cpus": 1, "memory": "100M"}})
    sf("run", "--", "dd", "if=/dev/zero", "of=/dev/null", "bs=400M", "count=1", code=1)
    assert sf.job().reason == "out_of_memory"
    sf("run", "--shell", "kill -9 $$", code=1)
    assert sf.job().reason == "signal"


def test_a_pod_that_cannot_be_scheduled_waits_and_says_why(sf, pools, kubernetes):
    apply(pools, kubernetes, node_selector={"gpu": "huge"})
    sf.detach("--cpus", 0.25, "--", "true")
    until(
        lambda: "didn't match Pod's node affinity/selector" in " ".join(sf.client.why("1").evidence)
    )
    assert sf.client.why("1").reason == "nodes_starting"


def test_the_servers_manifests_are_valid_and_its_role_is_narrow(kubernetes):
    manifest = CHECKOUT / "deploy/kubernetes/server.yaml"
    assert "statefulset" in kubernetes.kubectl("apply", "--dry-run=server", "-f", manifest)
    as_server = ("--kubeconfig", kubernetes.env["KUBECONFIG"], "-n", NAMESPACE)
    for refused in ("get secrets", "list secrets", "create pods/exec", "patch pods"):
        assert (
            kubernetes.kubectl(
                "auth",
                "can-i",
                *refused.replace("pods/", "pods --subresource=").split(),
                *as_server,
                check=False,
            )
            is None
        )
    assert kubernetes.kubectl("auth", "can-i", "create", "pods", *as_server) == "yes\n"


@pytest.mark.slow
def test_an_image_that_cannot_be_pulled_is_waited_for_until_the_start_timeout(
    sf, pools, kubernetes
):
    late, template = "127.0.0.1:5000/late:1", kubernetes.options(sf.root)["template"]
    template["spec"]["containers"][0]["imagePullPolicy"] = "IfNotPresent"
    keys = {"scale": {"start_timeout": "5s", "max_failed_starts": 1}}
    apply(pools, kubernetes, keys=keys, image=late, template=template)
    sf.detach("--cpus", 0.25, "--", "true")
    (failed,) = pools.until_nodes(1, "start_failed")
    assert "within 5s (start_timeout)" in failed.evidence
    assert "Failed to pull image" in sf("node", "logs", failed.id).out

    apply(pools, kubernetes, image=late, template=template)
    until(lambda: "ImagePullBackOff" in " ".join(sf.client.why("1").evidence))
    kubernetes.namespaces.run("ctr", "-n", "k8s.io", "images", "tag", IMAGE, late)
    sf("wait", 1)
    assert len(pools.nodes()) == 2


def with_plug_in(sf, rig, script, **fields):
    """Write a login plug-in, and return a kubeconfig that names it."""
    program = sf.write("log-in", f"#!/bin/sh\ncd {sf.work}\n{script}\n")
    program.chmod(0o755)
    plug_in = {"apiVersion": "client.authentication.k8s.io/v1", "command": str(program)}
    return rig.kubeconfig("plug-in", exec=plug_in | fields)


def answer(sf, name, **status):
    sf.write(name, json.dumps({"kind": "ExecCredential", "status": status}))


def servers_token(rig):
    return json.loads(Path(rig.env["KUBECONFIG"]).read_text())["users"][0]["user"]["token"]


@pytest.mark.parametrize("kind", ["token", "certificate"])
def test_a_login_plug_in_gets_the_operators_settings_and_gives_credentials(
    sf, pools, kubernetes, kind
):
    if kind == "token":
        answer(sf, "answer", token=servers_token(kubernetes))
    else:
        certificate, key = kubernetes.client_certificate()
        answer(sf, "answer", clientCertificateData=certificate, clientKeyData=key)
    script = 'echo $AWS_PROFILE $OWN $1 >> runs; echo "$KUBERNETES_EXEC_INFO" > info; cat answer'
    fields = {"args": ["word"], "env": [{"name": "OWN", "value": "own"}]}
    kubeconfig = with_plug_in(sf, kubernetes, script, provideClusterInfo=True, **fields)
    sf.env["AWS_PROFILE"] = "lab"
    apply(pools, kubernetes, kubeconfig=kubeconfig)
    assert sf.words("runs")[:3] == ["lab", "own", "word"]
    told = json.loads(sf.read("info"))["spec"]
    assert (told["interactive"], told["cluster"]["server"]) == (False, "https://127.0.0.1:6443")


@pytest.mark.parametrize(
    ("first", "runs"),
    [({}, 1), ({"expirationTimestamp": "2001-01-01T00:00:00Z"}, 2), ({"token": "revoked"}, 2)],
)
def test_a_plug_in_runs_again_only_if_its_token_has_expired_or_is_refused(
    sf, kubernetes, first, runs
):
    answer(sf, "next", token=servers_token(kubernetes))
    answer(sf, "answer", **{"token": servers_token(kubernetes)} | first)
    kubeconfig = with_plug_in(sf, kubernetes, "echo x >> runs; cat answer; cp next answer")
    options = {"image": IMAGE, "namespace": NAMESPACE, "kubeconfig": kubeconfig}
    check = (
        "from surefoot.engines import Pool, kubernetes\n"
        f"kubernetes.Kubernetes(Pool(name='p', prefix='p-', folder='', options={options})).check()"
    )
    kubernetes.namespaces.run(sys.executable, "-c", check)
    assert len(sf.words("runs")) == runs


def test_a_login_that_cannot_work_is_named_and_prints_no_credential(sf, pools, kubernetes):
    for script, fields, words in (
        ("exec sleep 600", {}, "log-in did not finish within 2s"),
        ("echo s3cret; exit 3", {}, "log-in exited with code 3"),
        ("echo 'SSO has expired' >&2; exit 1", {}, "SSO has expired"),
        ("echo s3cret", {}, "did not print an ExecCredential"),
        ("""echo '{"status": {"clientKeyData": "s3cret"}}'""", {}, "neither a token nor"),
        ("", {"interactiveMode": "Always"}, "needs a terminal"),
        ("", {"apiVersion": "v9"}, "has the apiVersion v9"),
        ("", {"command": "absent", "installHint": "Ask Ada"}, "machine. Ask Ada"),
    ):
        kubeconfig = with_plug_in(sf, kubernetes, script, **fields)
        said = apply(pools, kubernetes, 2, kubeconfig=kubeconfig, timeout="2s").err
        assert words in said and "s3cret" not in said
    old = kubernetes.kubeconfig("old", **{"auth-provider": {"name": "oidc"}})
    assert "the auth-provider oidc" in apply(pools, kubernetes, 2, kubeconfig=old).err


def test_the_files_of_kubeconfig_are_merged(sf, pools, kubernetes):
    users = {"users": [{"name": "test", "user": {"tokenFile": "token"}}]}
    sf.write("first/token", servers_token(kubernetes))
    first = sf.write("first/config", json.dumps(users))
    merged = f"/missing::{first}:{kubernetes.kubeconfig('stranger', 'wrong')}"
    pools.on(kubernetes)
    sf("server", "start", env=sf.env | {"KUBECONFIG": merged})
    apply(pools, kubernetes)
    assert 'Did you mean "test"?' in apply(pools, kubernetes, 2, context="tset").err
    first.write_text("users: [{token: s3cret\n")
    said = apply(pools, kubernetes, 2).err
    assert f"{first} is not valid YAML, at line 2" in said and "s3cret" not in said

"""A real one-node Kubernetes, with a kubelet and no registry, in namespaces of its own.

Its one image is busybox. Pods get this machine's Python through read-only mounts.
"""

import json
import os
import secrets
import subprocess
import sys
from hashlib import sha256
from pathlib import Path

import psutil

from tests.support import old_sqlite
from tests.support.harness import SUREFOOT, until
from tests.support.namespaces import Namespaces
from tests.support.needs import need
from tests.support.services import certificate, program

CHECKOUT = Path(__file__).parents[2]
IMAGE = "localhost/busybox:test"
NAMESPACE = "surefoot"
_PROGRAMS = CHECKOUT / "build/kubernetes/bin"
_NODE_ADDRESS = "192.0.2.1"
_PREPARE = f"""
    for folder in /run /var/lib /var/log; do mount -t tmpfs tmpfs $folder; done
    # The kubelet rewrites these, and they are the whole machine's. It gets copies.
    for name in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \\
                kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
      [ -e /proc/sys/$name ] || continue
      cat /proc/sys/$name > copy.${{name##*/}}; mount --bind copy.${{name##*/}} /proc/sys/$name
    done
    # It also refuses a loopback address. This bridge leads nowhere.
    ip link add cni0 type bridge; ip address add {_NODE_ADDRESS}/24 dev cni0; ip link set cni0 up
    mkdir -p cni rootfs/{{bin,dev,proc,sys,tmp,etc}}; cp "$(command -v busybox)" rootfs/bin
    for name in $(busybox --list | grep -vx busybox); do ln -s busybox rootfs/bin/$name; done
    echo root:x:0:0::/root:/bin/sh > rootfs/etc/passwd; tar -C rootfs -cf rootfs.tar .
"""
_CONTAINERD = """
version = 2
root = "{folder}/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{image}"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{bin_dir = "/usr/lib/cni", conf_dir = "{folder}/cni"}}
"""


class Kubernetes:
    def __init__(self, folder):
        need((_PROGRAMS / "kubelet").exists(), "needs Kubernetes: run .ci/install-services")
        for name in ("containerd", "runc", "busybox"):
            program(name)
        self.folder = folder
        self._certificate, _ = certificate(folder)
        (folder / "tokens.csv").write_text(f"{(token := secrets.token_hex(16))},a,a,system:masters")
        self.admin = self.kubeconfig("admin", token)
        path = f"{_PROGRAMS}:{os.environ['PATH']}"
        env = os.environ | {"PATH": path, "HOME": str(folder), "KUBECONFIG": self.admin}
        self.namespaces = Namespaces(folder, env, own_cgroups=True)
        self.prefix = self.namespaces.on_network
        self.namespaces.sh(_PREPARE)
        self._start_control_plane()
        self._start_node()
        until(lambda: self.kubectl("get", "serviceaccount", "default", check=False))
        until(lambda: " Ready " in self.kubectl("get", "nodes"))
        self.env = {"KUBECONFIG": self._least_role()}

    def _write(self, name, content):
        (self.folder / name).write_text(json.dumps(content))

    def kubeconfig(self, name, token=None, **user):
        cluster = {
            "server": "https://127.0.0.1:6443",
            "certificate-authority": str(self._certificate),
        }
        self._write(
            name,
            {
                "current-context": "test",
                "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
                "clusters": [{"name": "test", "cluster": cluster}],
                "users": [{"name": "test", "user": user or {"token": token}}],
            },
        )
        return str(self.folder / name)

    def client_certificate(self):
        """Return the text of an administrator's certificate and of its key."""
        self.namespaces.sh(
            "openssl req -x509 -newkey rsa:2048 -nodes -subj /O=system:masters/CN=ada "
            "-CA cert.pem -CAkey key.pem -out ada.pem -keyout ada.key"
        )
        return [(self.folder / name).read_text() for name in ("ada.pem", "ada.key")]

    def _start_control_plane(self):
        start, etcd = self.namespaces.start, "http://127.0.0.1:2379"
        start(
            "etcd",
            "etcd",
            "--data-dir=etcd",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            "--listen-peer-urls=http://127.0.0.1:2380",
        )
        flags = f"""
            --etcd-servers={etcd} --bind-address=127.0.0.1 --advertise-address={_NODE_ADDRESS}
            --tls-cert-file=cert.pem --tls-private-key-file=key.pem --token-auth-file=tokens.csv
            --client-ca-file=cert.pem
            --authorization-mode=RBAC --service-cluster-ip-range=198.51.100.0/24
            --service-account-key-file=key.pem --service-account-signing-key-file=key.pem
            --service-account-issuer=https://localhost --kubelet-preferred-address-types=Hostname
        """
        start("api", "kube-apiserver", *flags.split())
        until(lambda: self.kubectl("get", "--raw=/readyz", check=False), 120)
        alone = ("--kubeconfig=admin", "--leader-elect=false", "--secure-port=0")
        keys = ("--root-ca-file=cert.pem", "--service-account-private-key-file=key.pem")
        start(
            "controllers", "kube-controller-manager", *alone, *keys, "--flex-volume-plugin-dir=flex"
        )
        start("scheduler", "kube-scheduler", *alone)

    def _start_node(self):
        own, folder = self.namespaces, self.folder
        ipam = {"type": "host-local", "subnet": "192.0.2.0/24"}
        plugins = [{"type": "bridge", "bridge": "cni0", "ipam": ipam}]
        self._write("cni/10.conflist", {"cniVersion": "1.0.0", "name": "test", "plugins": plugins})
        (folder / "containerd.toml").write_text(_CONTAINERD.format(folder=folder, image=IMAGE))
        own.start("containerd", "containerd", "-c", "containerd.toml")
        layer = sha256((folder / "rootfs.tar").read_bytes()).hexdigest()
        architecture = subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip()
        self._write(
            "image.json",
            {
                "architecture": architecture,
                "os": "linux",
                "config": {"Env": ["PATH=/usr/bin:/bin"], "Cmd": ["sleep", "inf"]},
                "rootfs": {"type": "layers", "diff_ids": [f"sha256:{layer}"]},
            },
        )
        self._write(
            "manifest.json",
            [{"Config": "image.json", "RepoTags": [IMAGE], "Layers": ["rootfs.tar"]}],
        )
        own.sh("tar -cf image.tar manifest.json image.json rootfs.tar")
        until(lambda: own.sh("ctr -n k8s.io images import image.tar", check=False))
        self._write(
            "kubelet.json",
            {
                "apiVersion": "kubelet.config.k8s.io/v1beta1",
                "kind": "KubeletConfiguration",
                "address": "127.0.0.1",
                "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
                "authorization": {"mode": "AlwaysAllow"},
                "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
                "cgroupDriver": "cgroupfs",
                "failCgroupV1": False,
                "failSwapOn": False,
                "oomScoreAdj": 0,
                "maxOpenFiles": int(own.sh("ulimit -Hn")),
                "makeIPTablesUtilChains": False,
                "volumePluginDir": str(folder / "flex"),
                "imageGCHighThresholdPercent": 100,  # The image could never be pulled again.
                "evictionHard": {"memory.available": "100Mi"},
            },
        )
        flags = ("--config=kubelet.json", "--kubeconfig=admin", f"--node-ip={_NODE_ADDRESS}")
        own.start("kubelet", "kubelet", *flags, f"--root-dir={folder}/kubelet")

    def _least_role(self):
        """Apply the manifests that are shipped, and give a kubeconfig of the server's account."""
        self.kubectl("apply", "-f", CHECKOUT / "deploy/kubernetes/access.yaml")
        until(lambda: self.kubectl("get", "serviceaccount/default", "-n", NAMESPACE, check=False))
        return self.kubeconfig(
            "server", self.kubectl("create", "token", "surefoot", "-n", NAMESPACE).strip()
        )

    def kubectl(self, *arguments, check=True):
        return self.namespaces.run("kubectl", *arguments, check=check)

    def options(self, *writable):
        """The `kubernetes` section of a pool whose pods see this Python, and these folders."""
        visible = {"/usr", "/lib", "/lib64", sys.base_prefix, sys.prefix, str(CHECKOUT / "src")}
        # With an old SQLite, this Python's packages and that library are elsewhere.
        visible |= {str(Path(psutil.__file__).parents[1]), str(old_sqlite.LIBRARIES)}
        paths = [*sorted(filter(os.path.exists, visible)), *map(str, writable)]
        mounts = [
            {"name": f"v{at}", "mountPath": path, "readOnly": str(path in visible).lower()}
            for at, path in enumerate(paths)
        ]
        volumes = [{"name": f"v{at}", "hostPath": {"path": path}} for at, path in enumerate(paths)]
        agent = {"name": "agent", "imagePullPolicy": "Never", "volumeMounts": mounts}
        spec = {"hostNetwork": "true", "volumes": volumes, "containers": [agent]}
        return {"namespace": NAMESPACE, "image": IMAGE, "template": {"spec": spec}}

    agent = (SUREFOOT,)

    def held(self):
        return self.kubectl("get", "pods,secrets", "-n", NAMESPACE, "-o", "name").split()

    def kill(self, node):
        self.kubectl("delete", "pod", f"surefoot-{node}", "-n", NAMESPACE, "--wait=false")

    def close(self):
        self.namespaces.close()

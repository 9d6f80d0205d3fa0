"""Imitations of the vendors' drivers, in the formats that they document. No GPU is behind them."""

from tests.support.needs import need_root

UUIDS = [f"GPU-{str(n) * 8}-aaaa-bbbb-cccc-dddddddddddd" for n in range(4)]
FOUR_ALIKE = "".join(f"GPU {n}: NVIDIA A100-SXM4-40GB (UUID: {UUIDS[n]})\n" for n in range(4))


def nvidia_smi(folder, listing=FOUR_ALIKE, code=0):
    """Install an `nvidia-smi` that prints `listing`, and return the directory for the PATH."""
    (folder := folder / "nvidia").mkdir(exist_ok=True)
    (folder / "nvidia-smi").write_text(f"#!/bin/sh\nprintf %s '{listing}'\nexit {code}\n")
    (folder / "nvidia-smi").chmod(0o755)
    return str(folder)


def with_amd_gpus(folder):
    """Return a prefix for a command that may open three of a machine's four GPUs."""
    need_root()
    nodes = folder / "class/kfd/kfd/topology/nodes"
    for node, minor in {0: 0, 1: 128, 2: 129, 3: 130, 10: 131}.items():
        (nodes / str(node)).mkdir(parents=True)
        facts = f"simd_count {minor and 304}\ndrm_render_minor {minor}\nunique_id {minor}\n"
        (nodes / str(node) / "properties").write_text(f"cpu_cores_count 0\n{facts}")
    (dev := folder / "dev").mkdir()
    script = f"""
        mount --bind {folder}/class /sys/class
        mount -t tmpfs tmpfs {dev}
        mkdir {dev}/dri {dev}/shm {dev}/pts
        cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty /dev/fd {dev}
        for name in kfd dri/renderD128 dri/renderD130 dri/renderD131; do
          mknod {dev}/$name c 1 3
        done
        for name in shm pts; do mount --bind /dev/$name {dev}/$name; done
        mount --rbind {dev} /dev
        exec "$@"
    """
    return ["unshare", "--mount", "sh", "-ec", script, "sh"]

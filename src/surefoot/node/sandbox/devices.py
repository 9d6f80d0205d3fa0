"""Find the device files that a sandbox needs for each of the node's GPUs."""

import glob
import os
import re
from contextlib import suppress

from surefoot.node.gpus.detection import Gpus

_NVIDIA_COMMON = ("nvidiactl", "nvidia-uvm", "nvidia-uvm-tools", "nvidia-modeset")


def all_gpu_files() -> list[str]:
    return [*glob.glob("/dev/nvidia*"), *filter(os.path.exists, ("/dev/kfd", "/dev/dri"))]


def device_files(gpus: Gpus) -> dict[str, list[str]]:
    """Return the files of each GPU. One that has no file of its own, as with MIG, is left out."""
    if gpus.vendor == "AMD":
        return {name: ["/dev/kfd", path] for name, path in gpus.devices.items() if "/" in path}
    numbered = (path for path in glob.glob("/dev/nvidia*") if path[11:].isdecimal())
    usable = sorted((p for p in numbered if os.access(p, os.W_OK)), key=lambda p: int(p[11:]))
    own = {str(number): path for number, path in enumerate(usable)} | _nvidia_by_uuid()
    common = [f"/dev/{name}" for name in _NVIDIA_COMMON]
    found = {}
    for name, device in gpus.devices.items():
        if device in own:
            found[name] = [own[device], *common]
        elif not usable:
            found[name] = []  # The node was told that it has GPUs, and found no driver.
        elif not device.startswith("MIG-") and len(usable) == 1:
            found[name] = [*usable, *common]
    return found


def _nvidia_by_uuid() -> dict[str, str]:
    found = {}
    for path in glob.glob("/proc/driver/nvidia/gpus/*/information"):
        with suppress(OSError, KeyError), open(path) as file:
            facts = dict(re.findall(r"(?m)^(GPU UUID|Device Minor):\s*(\S+)", file.read()))
            found[facts["GPU UUID"]] = f"/dev/nvidia{facts['Device Minor']}"
    return found

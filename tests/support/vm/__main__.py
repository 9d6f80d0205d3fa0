"""Run a command as root in a virtual machine that has systemd, cgroup v2 and NFS.

    python -m tests.support.vm [--cgroup-v1] COMMAND...

The machine boots Debian's kernel under QEMU's software emulation, so it needs no KVM. It has no
network device. It sees this machine's files, and keeps whatever it writes in its own memory.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).parent
KERNEL = HERE.parents[2] / "build/kernel"
_LIMIT_SECONDS = 3600
_SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


def main(command):
    if has_cgroup_v1 := command[:1] == ["--cgroup-v1"]:
        command = command[1:]
    if not (KERNEL.is_dir() and shutil.which("qemu-system-x86_64")) or os.geteuid():
        sys.exit("The virtual machine needs root, and the programs that .ci/install-vm installs.")
    (version,) = os.listdir(KERNEL / "lib/modules")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (exchange := scratch / "exchange").mkdir()
        (exchange / "output").touch()
        path = f"{Path(sys.executable).parent}:{_SYSTEM_PATH}"
        (exchange / "command").write_text(
            f"cd {shlex.quote(os.getcwd())} && PATH={shlex.quote(path)} {shlex.join(command)}\n"
        )
        _pack_initrd(scratch, version)
        qemu = _qemu(scratch, version, has_cgroup_v1)
        with subprocess.Popen(qemu, stdin=subprocess.DEVNULL) as machine:
            try:
                _relay(exchange / "output", machine)
            finally:
                machine.kill()
        if not (exchange / "status").exists():
            console = (scratch / "console").read_text(errors="replace")
            sys.exit(f"The command did not finish. The console ends with:\n{console[-4000:]}")
        sys.exit(int((exchange / "status").read_text()))


def _pack_initrd(scratch, version):
    (root := scratch / "initrd").mkdir()
    shutil.copy("/bin/busybox", root)
    for script in ("init", "boot", "run"):
        shutil.copy(HERE / script, root)
    (root / "kernel").write_text(str(KERNEL.resolve()))
    wanted = ["virtio_pci", "9pnet_virtio", "9p", "overlay"]
    modprobe = ["/sbin/modprobe", "-d", KERNEL, "-S", version, "--all", "--show-depends", *wanted]
    modules = re.findall(r"^insmod (\S+)", subprocess.check_output(modprobe, text=True), re.M)
    for order, module in enumerate(dict.fromkeys(modules)):
        shutil.copy(module, root / f"{order:02}.ko")
    names = "\n".join(os.listdir(root)).encode()
    archive = subprocess.check_output(["cpio", "--quiet", "-oH", "newc"], input=names, cwd=root)
    (scratch / "initrd.cpio").write_bytes(archive)


def _qemu(scratch, version, has_cgroup_v1):
    # On a busy host the kernel fails to measure its clock, and falls back to a very slow one.
    megahertz = float(re.search(r"MHz\s*: (\S+)", Path("/proc/cpuinfo").read_text())[1])
    clock = f"tsc=reliable tsc_early_khz={int(1000 * megahertz)}"
    options = "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests"
    legacy = "systemd.unified_cgroup_hierarchy=0 systemd.legacy_systemd_cgroup_controller=1"
    cgroups = legacy if has_cgroup_v1 else "cgroup_no_v1=all"
    share = "local,security_model=none"
    return [
        *("setpriv", "--pdeathsig", "KILL", "qemu-system-x86_64"),
        # With a thread for each CPU, one CPU spins whenever a busy host deschedules the other.
        *("-accel", "tcg,thread=single"),
        *("-cpu", "Nehalem", "-smp", "2", "-m", "3G", "-nic", "none", "-nodefaults"),
        *("-display", "none", "-no-reboot", "-serial", f"file:{scratch}/console"),
        *("-kernel", f"{KERNEL}/boot/vmlinuz-{version}", "-initrd", f"{scratch}/initrd.cpio"),
        *("-append", f"{options} {cgroups} {clock}"),
        *("-virtfs", f"{share},path=/,mount_tag=host,multidevs=remap,readonly=on"),
        *("-virtfs", f"{share},path={scratch}/exchange,mount_tag=exchange"),
    ]


def _relay(output, machine):
    deadline = time.monotonic() + _LIMIT_SECONDS
    with output.open("rb") as file:
        is_running = True
        while is_running:
            time.sleep(0.2)
            is_running = machine.poll() is None and time.monotonic() < deadline
            sys.stdout.buffer.write(file.read())
            sys.stdout.flush()


if __name__ == "__main__":
    main(sys.argv[1:])

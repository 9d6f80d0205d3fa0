"""Conda environments and images, on a real agent that runs jobs as their submitters."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.accounts import ADA, BOB, UIDS
from tests.support.conda_channel import CondaChannel
from tests.support.harness import until
from tests.support.needs import need_program

pytestmark = [pytest.mark.slow, pytest.mark.one_ledger]
WHO = "$(id -ru) $(id -u) $(id -g)"


@pytest.mark.parametrize("flags", [(), ("--sandbox",)], ids=["alone", "sandboxed"])
def test_each_account_builds_and_activates_its_own_conda_environment(sf, cluster, accounts, flags):
    if flags:
        need_program("bwrap", "bubblewrap")
        flags += ("--sandbox-read", sys.base_prefix)
    channel = CondaChannel(accounts.homes / "mirror")
    files = {
        "bin/tool": "#!/bin/sh\necho clean $ACTIVATED $(cat $CONDA_PREFIX/built)\n",
        "bin/.tool-post-link.sh": f"echo {WHO} > $PREFIX/built",
        "etc/conda/activate.d/a.sh": "export ACTIVATED=$(id -u)",
    }
    channel.add("tool", "1", files)
    sf.env |= channel.variables
    accounts.add_variables(channel.variables)
    cluster.serve()
    accounts.agent("ash", *flags)
    ada, bob = accounts.user("ada"), accounts.user("bob")
    poison = "tool; echo $CONDA_PREFIX; echo 'echo poisoned' > $CONDA_PREFIX/bin/tool || true"
    said, prefix = ada("run", "--conda", "tool", "--shell", poison).lines
    assert said == "clean" + f" {ADA}" * 4
    script = f"tool; test ! -e {prefix}"
    assert bob("run", "--conda", "tool", "--shell", script).lines == ["clean" + f" {BOB}" * 4]

    if flags:  # Root builds the sandbox, and must not follow a link that ada's login has planted.
        os.symlink(shutil.move(prefix, ada.work / "moved"), prefix)
        assert "moved or replaced" in ada("run", "--conda", "tool", "--", "tool", code=1).err
    else:
        shutil.copytree(prefix, existing := ada.work / "existing")
        subprocess.run(["chown", "-R", str(ADA), existing], check=True)
        (existing / "bin/tool").write_text("echo $ACTIVATED")
        assert ada("run", "--conda", existing, "--", "tool").out == f"{ADA}\n"
        assert "cannot be used" in bob("run", "--conda", existing, "--", "tool", code=1).err
    until(lambda: not os.listdir(f"{os.path.dirname(prefix)}/users"))
    sf("gc", "--older-than", 0)
    until(lambda: not os.path.lexists(prefix))


def test_each_account_pulls_and_runs_images_with_its_own_rights_and_login(
    sf, cluster, accounts, runtimes, registry
):
    image = registry.push("lab/tool:1", "pulled")
    # Some machines close /dev/fuse to accounts, so apptainer unpacks images and mounts none.
    accounts.add_variables(
        {"SSL_CERT_FILE": registry.env["SSL_CERT_FILE"], "APPTAINER_UNSQUASH": 1}
    )
    os.chmod(registry.env["SSL_CERT_FILE"], 0o644)
    accounts.prefix = [*runtimes.prefix, *accounts.prefix]
    cluster.serve(prefix=runtimes.prefix)
    accounts.agent("ash")
    ada, bob = accounts.user("ada"), accounts.user("bob")
    (ada.work / ".apptainer").mkdir()
    shutil.copy(registry.env["APPTAINER_AUTH_FILE"], ada.work / ".apptainer/docker-config.json")
    sif = shutil.copy(runtimes.sif, ada.work)
    (ada.work / "large").write_bytes(bytes(3 << 20))
    for path in ada.work.rglob("*"):
        os.chown(path, ADA, ADA)

    script = f"test -s large; ! ls {bob.work}; echo $(cat /version) $(id -u) > o"
    files = ("--input", "large", "--output", "o")
    ada("run", "--image", image, *files, "--shell", script)
    assert (ada.read("o"), (ada.work / "o").stat().st_uid) == (f"pulled {ADA}\n", ADA)
    assert ada("run", "--image", sif, "--shell", "cat /version; touch made").out == "first"
    assert (ada.work / "made").stat().st_uid == ADA
    # The agent's own variables have the registry's login, and ada's copy is on the node.
    assert "could not be pulled" in bob("run", "--image", image, "--", "true", code=1).err
    assert "Permission denied" in bob("run", "--image", sif, "--", "true", code=None).err
    for uid in UIDS.values():
        pulled = (sf.root / f"ash/work/software.{uid}").rglob("*")
        assert {path.lstat().st_uid for path in pulled} == {uid}

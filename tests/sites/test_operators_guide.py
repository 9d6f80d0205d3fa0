"""The recipes of docs/operating.md that need systemd, run as they are written."""

import re
from pathlib import Path

import pytest

from tests.support.harness import is_alive, until
from tests.support.logins import as_root
from tests.support.proxies import PUBLIC_NAME, guide_block
from tests.support.services import certificate


@pytest.mark.slow
@pytest.mark.timeout(1800)  # It runs some twenty commands, under emulation.
def test_a_job_outlasts_an_upgrade_and_a_new_token_on_a_site_set_up_by_the_guide(log_in):
    def follow(containing, code=0, **variables):
        # The machine has no network, so the installation that runs the tests stands in for pip's.
        script = re.sub(r".*/opt/surefoot/.*\n", "", guide_block("sh", containing))
        home = {"SUREFOOT_HOME": ""} if "--account" in script else {}
        return root.shell("sh", "-ec", script, code=code, **home, **variables)

    root = log_in("root")
    root.work.chmod(0o755)
    follow("useradd")
    admin, node = follow("service install server").lines[-2:]

    (folder := Path("/etc/ssl/surefoot")).mkdir()
    cert, _ = certificate(folder, PUBLIC_NAME)
    append("/etc/ssl/certs/ca-certificates.crt", cert.read_text())
    append("/etc/hosts", f"\n127.0.0.1 {PUBLIC_NAME}\n")
    append("/home/surefoot/.local/state/surefoot/config.yaml", guide_block("yaml", "listen"))
    append("/etc/nginx/conf.d/surefoot.conf", guide_block("nginx", "proxy_pass"))
    as_root("nginx")
    follow("service install agent", SUREFOOT_TOKEN=node)
    root.env |= {"SUREFOOT_SERVER": f"https://{PUBLIC_NAME}", "SUREFOOT_TOKEN": admin}
    _, job = root.hold()

    follow("restart surefoot-server")
    follow("restart surefoot-agent")
    new = follow("--role node --pool default").out.strip()
    follow("--if-unused", code=2, OLD_ID=node.split("_")[1])
    follow("service install agent", SUREFOOT_TOKEN=new)
    until(lambda: follow("--if-unused", code=None, OLD_ID=node.split("_")[1]).code == 0, 120)
    assert is_alive(job)

    root.release()
    root("wait", 1)
    assert root.held_pids() == [job]
    as_root("nginx", "-s", "stop")
    for name in ("surefoot-agent", "surefoot-server"):
        root("service", "uninstall", name)


def append(path, text):
    with open(path, "a") as file:
        file.write(text)

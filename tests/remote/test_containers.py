"""The same jobs, with no image and under each runtime, must end in the same way."""

import json
import os
import subprocess

import psutil
import pytest

from tests.support.harness import kill, until
from tests.support.runtimes import TAG
from tests.support.services import free_port, program

pytestmark = pytest.mark.own_ledger


def alive(marker):
    return [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == ["sleep", marker]]


def endings(sf, *flags):
    sf.write(
        "todo",
        "true\nexit 3\nexit 125\nexit 137\nkill -9 $$\necho out; echo err >&2; printf '\\377'\n",
    )
    logs = sf("run", *flags, "--commands", "todo", "--keep-order", code=1).raw
    found = [(job.reason, job.result.exit_code, job.result.signal) for job in sf.jobs()]
    sf("run", *flags, "--", "no-such-program", code=1)
    return found, logs, sf("logs", "--stderr", int(sf.status().id) - 1).raw, sf.job().reason


def test_exit_codes_signals_and_logs_are_those_of_a_plain_job(sf, image):
    assert endings(sf, "--image", image) == endings(sf)


def test_files_values_and_checkpoints_reach_the_container_and_the_hosts_variables_do_not(sf, image):
    sf.write("big", "x" * 2_000_000)
    sf.env["OF_THE_HOST"] = "1"
    value = "a b'\"$(x),\n="
    script = "cat /version > o; wc -c < big >> o; printf %s {v} $A $OF_THE_HOST > v; "
    script += "touch s; $SUREFOOT_CHECKPOINT; echo >> big; echo n=1 >> $SUREFOOT_RETURN"
    files = ("--input", "big", "--output", "o", "--output", "v", "--checkpoint", "s")
    sf(
        "run",
        "--image",
        image,
        *files,
        "--env",
        "A=$b",
        "--values",
        "v=" + value.replace(",", "\\,"),
        "--shell",
        script,
    )
    assert (sf.words("o"), sf.read("v")) == (["first2000000"], value + "$b")
    assert "checkpoint" in sf("history", 1).out
    assert sf.job().returns == {"n": "1"}


def test_an_input_that_is_too_large_to_copy_is_a_read_only_file_in_the_container(sf, image):
    big, outside = sf.write("big", "x" * 2_000_000), sf.root / "outside"
    outside.write_text("y")
    script = f"test ! -L big; cat big {outside} | wc -c > o; "
    script += f"if (echo >> big) || (echo >> {outside}); then exit 9; fi"
    files = ("--input", big.name, "--input", outside, "--output", "o")
    sf("run", "--image", image, "--max-copy", "1M", *files, "--shell", script)
    assert sf.words("o") == ["2000001"]
    record = sf.json("why", "--file", "o")["record"]
    assert record["image"] and len(record["image_digest"]) == 64


def test_a_timeout_gives_the_job_its_grace_and_leaves_nothing(sf, image):
    marker = f"600.{os.getpid()}"
    script = "trap 'echo told; exit 0' TERM; "
    script += f"setsid sh -c \"trap '' TERM; sleep {marker}\" & echo up; wait"
    sf("run", "--image", image, "--idle-timeout", "5s", "--grace", "2s", "--shell", script, code=1)
    assert (sf.job().reason, sf("logs", 1).lines, alive(marker)) == (
        "idle_timeout",
        ["up", "told"],
        [],
    )


@pytest.mark.parametrize("blow", ["cancel", "keeper"])
def test_a_cancel_or_a_dead_keeper_leaves_no_container(sf, image, blow):
    marker = f"601.{os.getpid()}"
    sf.detach("--image", image, "--on-lost", "fail", "--grace", "1h", "--", "sleep", marker)
    until(lambda: alive(marker))
    sf("cancel", 1) if blow == "cancel" else kill(sf.keeper_pid())
    sf("wait", 1, code=1)
    assert (sf.job().reason, alive(marker)) == (
        "cancelled" if blow == "cancel" else "node_lost",
        [],
    )


def test_running_out_of_memory_is_told_as_such(sf, image):
    hog = "dd if=/dev/zero of=/dev/null bs=300M count=20 || true"
    sf("run", "--image", image, "--memory", "100M", "--shell", hog, code=1)
    assert sf.job().reason == "out_of_memory"


@pytest.mark.parametrize("image", ["apptainer"], indirect=True)
def test_a_job_that_fills_its_memory_through_dev_shm_is_not_blamed_for_leftovers(sf, image):
    fill = ("dd", "if=/dev/zero", "of=/dev/shm/x", "bs=1M", "count=200")
    err = sf("run", "--image", image, "--memory", "100M", "--", *fill, code=1).err
    assert sf.job().reason == "out_of_memory"
    assert "left processes running" not in err and "sent TERM" not in err


@pytest.mark.parametrize("is_file", [False, True])
def test_the_images_digest_is_in_the_cache_key(runtimes, sf, inside, is_file):
    names = {"tag": "localhost/changing:1", "sif": sf.work / "changing.sif"}
    run = (
        "run",
        "--image",
        "changing.sif" if is_file else names["tag"],
        "--output",
        "o",
        "--",
        "cp",
        "/version",
        "o",
    )
    for version in ("one", "two"):
        runtimes.build(version, **names)
        assert [sf.json(*run)["cached"] for _ in range(2)] == [0, 1]
        assert sf.read("o") == version
    assert "the image changed" in sf("why", 3).out
    assert "cannot be read" in sf("run", "--image", "absent.sif", "--", "true", code=1).err


@pytest.mark.parametrize("password", ["right one", "wrong"])
def test_a_pools_node_pulls_its_images_with_the_pools_login_before_it_takes_work(
    sf, pools, runtimes, inside, password
):
    registry = f"127.0.0.1:{free_port()}"
    users = sf.write("users", runtimes.run(program("htpasswd"), "-Bbn", "me", "right one"))
    settings = {
        "version": 0.1,
        "storage": {"filesystem": {"rootdirectory": str(sf.root / "registry")}},
        "http": {"addr": registry},
        "auth": {"htpasswd": {"realm": "test", "path": str(users)}},
    }
    serve = [program("docker-registry"), "serve", sf.write("registry.yml", json.dumps(settings))]
    plain = sf.write("registries.conf", f'[[registry]]\nlocation = "{registry}"\ninsecure = true')
    sf.env |= {"CONTAINERS_REGISTRIES_CONF": str(plain), "PASSWORD": password}
    with subprocess.Popen([*runtimes.prefix, *serve], stderr=subprocess.DEVNULL) as service:
        try:
            until(lambda: registry in runtimes.run("ss", "-ltn"))
            image = f"{registry}/tools:1"
            runtimes.run(
                "podman", "push", "-q", "--tls-verify=false", "--creds=me:right one", TAG, image
            )
            login = {registry: {"username": "me", "password_env": "PASSWORD"}}
            pools.apply(scale={"min": 1, "max_failed_starts": 1}, images=[image], registries=login)
            (node,) = pools.until_nodes(1, "ready", "start_failed")
        finally:
            service.terminate()
    if password == "wrong":
        assert f"step pull {image} failed" in node.evidence and "unauthorized" in node.evidence
    else:
        assert sf("run", "--pool", "here", "--image", image, "--", "cat", "/version").out


def test_a_secret_reaches_a_container_and_is_on_no_command_line(sf, image):
    sf("secret", "set", "KEY", stdin=b"it's $hunter2\nand more")
    script = 'echo "$KEY"; echo ${#KEY}; touch started; until [ -e go ]; do sleep 0.05; done'
    run = sf.spawn("run", "--image", image, "--secret", "KEY", "--shell", script)
    until((sf.work / "started").exists)
    lines = (each.info["cmdline"] or () for each in psutil.process_iter(["cmdline"]))
    assert not any("hunter2" in word for line in lines for word in line)
    sf.touch()
    assert sf.finish(run).lines == ["[secret]", "22"]

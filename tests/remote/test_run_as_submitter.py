"""Jobs under their submitters' Unix accounts, with real accounts and a real agent as root."""

import os
import subprocess
import sys

import pytest

from tests.support.accounts import ADA, BOB, STUDIO, UIDS
from tests.support.harness import gate, is_alive, kill, until
from tests.support.needs import need_program

pytestmark = pytest.mark.slow
SCENE = "camera {location <0,clock,-3>} sphere {0,1 pigment {rgb 1}}"
POVRAY = "povray +Iscene.pov +W32 +H24 -D +WT1 +K{i}"
RENDER = f"""
    steps:
      declared:
        each: {{range: 1-2}}
        inputs: [scene.pov]
        outputs: ["frames/{{i}}.png"]
        run: {POVRAY} +Oframes/{{i}}.png
      in_place:
        each: {{range: 1-2}}
        run: {POVRAY} +Odraft{{i}}.png
"""


def test_two_artists_render_into_their_own_directories_and_own_the_frames(cluster, accounts):
    need_program("povray")
    cluster.serve()
    accounts.agent("ash", cpus=2)
    artists = {name: accounts.user(name) for name in UIDS}
    for artist in artists.values():
        artist.write("scene.pov", SCENE)
        artist.flow(RENDER, "--detach")
    for name, artist in artists.items():
        artist("wait", "last")
        frames = sorted(artist.work.rglob("*.png"))
        assert [frame.name for frame in frames] == ["draft1.png", "draft2.png", "1.png", "2.png"]
        assert all(frame.read_bytes().startswith(b"\x89PNG") for frame in frames)
        owners = {(p.stat().st_uid, p.stat().st_gid) for p in (*frames, artist.work / "frames")}
        assert owners == {(UIDS[name], UIDS[name])}


def test_a_job_has_its_submitters_account_and_nothing_of_roots(sf, cluster, accounts):
    cluster.serve()
    roots = {"FARM_TOKEN": "hunter2", "TMPDIR": str(sf.home), "HOME": "/root"}
    accounts.agent("ash", env=roots)
    ada, bob = accounts.user("ada"), accounts.user("bob")
    script = f"""
        grep -E '^(Uid|Gid|Groups|CapPrm|CapEff|CapAmb):' /proc/self/status | cut -f2- | xargs
        echo $HOME $USER $LOGNAME $SHELL $SUREFOOT_USER $SUREFOOT_PROJECT ${{FARM_TOKEN-}}
        rm $(mktemp); ls /proc/self/fd | xargs > /dev/stdout
        ls {sf.root}/ash {sf.root}/ash/nodes/ {sf.root}/ash/work 2>&1 | grep -c denied || true
        echo frames=3 > $SUREFOOT_RETURN
        setsid env -i sleep 600 & echo $! > stray
    """
    ids, no_capabilities = f"{ADA} " * 9 + f"{STUDIO}", " " + "0" * 16
    assert ada("run", "--shell", script).lines == [
        ids + 3 * no_capabilities,
        f"{ada.work} ada ada /bin/bash ada ~ada",
        "0 1 2 3",
        "3",
    ]
    assert not is_alive(ada.read("stray")) and sf.job().returns == {"frames": "3"}
    if os.path.exists("/etc/environment"):
        assert ada("run", "--", "printenv", "LICENCE").out == "27000@keys\n"

    ada.write("bin/tool", "id -un").chmod(0o755)
    on_path = ("run", "--env", f"PATH={ada.work}/bin:/usr/bin:/bin", "--", "tool")
    assert ada(*on_path).out == "ada\n"
    assert "is not on the PATH" in bob(*on_path, code=None).err
    assert "cannot change to the directory" in bob("run", "--", "true", cwd=ada.work, code=None).err
    # The node does not share this directory, and bob cannot reach it, so he gets a scratch one.
    (closed := sf.home / "project").mkdir()
    assert bob("run", "--", "stat", "-c", "%U %a", ".", cwd=closed).out == "bob 700\n"

    hog = ("run", "--memory", "30M", "--shell", "head -c 300M /dev/zero | tail -n 1 | sleep 600")
    ada(*hog, code=None)
    assert sf.job().reason == "out_of_memory"


def test_nothing_runs_without_an_ordinary_account_that_the_node_knows(sf, cluster, accounts):
    cluster.serve()
    accounts.agent("ash")
    eve = cluster.user(name="eve")
    for flags in ((), ("--dry-run",), ("--dry-run", "--output", "o")):
        said = eve("run", *flags, "--", "touch", "o", code=3).err
        assert "surefoot user set eve --account" in said
    eve("user", "set", "eve", "--account", "ada", code=3)
    assert "never run as root" in sf("user", "set", "eve", "--account", "root", code=2).err
    sf("user", "set", "anonymous", "--account", "ada", code=2)

    causes = {"toor": "has user id 0", "oper": "is in group 0", "eve": "has no Unix account"}
    for account, cause in causes.items():
        sf("user", "set", "eve", "--account", account)
        for flags in ((), ("--output", "o")):
            assert cause in eve("run", *flags, "--", "touch", "o", code=None).err
            assert sf.job().reason == "bad_account"
    assert not (sf.work / "o").exists()

    sf("user", "set", "(owner)", "--account", "bob")
    assert sf("run", "--", "id", "-un", cwd=accounts.homes / "bob").out == "bob\n"
    sf("user", "set", "eve", "--no-account")
    assert sf("user", "list").out.split()[2:] == ["(owner)", "bob", "eve", "-"]
    assert "eve: no account" in sf("history").out and "submitter" in sf("nodes").out


def test_a_form_runs_as_its_member_and_outputs_wait_for_an_account(sf, cluster, accounts):
    cluster.serve()
    accounts.agent("ash")
    ada = accounts.user("ada")
    sf("user", "set", "(owner)", "--account", "bob")
    step = f"id -un > who; WORK={ada.work}; {gate()}"
    flow = ada.write("flow.yaml", f"steps: {{a: {{outputs: [who], run: '{step}'}}}}")
    sf("workflow", "register", flow, "--name", "form", "--project", "~ada")
    assert cluster.ask("POST", "/v1/workflows/form/run", ada.env["SUREFOOT_TOKEN"])[0] == 200
    sf.until_counts("1", running=1)
    sf("user", "set", "ada", "--no-account")
    ada.touch()
    until(lambda: "user set ada --account" in (sf.client.why("1").hint or ""))
    sf("user", "set", "ada", "--account", "ada")
    ada("wait", 1)
    assert (ada.read("who"), (ada.work / "who").stat().st_uid) == ("ada\n", ADA)


def test_a_warm_worker_never_serves_a_second_account(sf, cluster, accounts):
    cluster.serve()
    accounts.agent("ash")
    ada = accounts.user("ada")
    ada.work.chmod(0o755)
    script = """if True:
        import os, subprocess, sys, surefoot
        with surefoot.Executor(python=sys.executable) as pool:
            print(pool.submit(os.getuid).result())
            admin = {name: value for name, value in os.environ.items() if "SUREFOOT" not in name}
            change = ["surefoot", "user", "set", "ada", "--account", "bob"]
            subprocess.run(change, env=admin | {"SUREFOOT_HOME": sys.argv[1]}, stdout=2, check=True)
            print(pool.submit(os.getuid).result())
    """
    command = [sys.executable, "-c", script, sf.home]
    said = subprocess.check_output(command, env=ada.env, cwd=ada.work)
    assert said.split() == [b"%d" % ADA, b"%d" % BOB]


def test_a_process_with_a_neighbours_mark_cannot_fail_the_neighbour(sf, cluster, accounts):
    cluster.serve()
    accounts.agent("ash", cpus=2)
    ada, bob = accounts.user("ada"), accounts.user("bob")
    sf.work.chmod(0o777)
    in_work = ("--env", "WORK", "--shell")
    script = f"ulimit -x > $WORK/mark; {gate('forged')}; touch o"
    ada.detach("--output", "o", "--grace", "0.1s", *in_work, script)
    (mark,) = sf.until_words("mark", 1)
    forger = f"ulimit -S -x {mark}; touch $WORK/forged; {gate()}"
    orphan = f"( ({gate('orphaned')}; {forger}) & ); touch $WORK/orphaned"
    bob.detach(*in_work, f"{orphan}; {gate()}")
    ada("wait", 1)
    assert "under the Unix account bob" in bob("why", "2/main/1").out
    sf.touch()
    bob("wait", 2)


def test_a_keeper_that_ran_jobs_as_root_gets_no_more_once_the_flag_is_given(sf, cluster, accounts):
    cluster.serve()
    plain = cluster.agent("ash", "--shared", accounts.homes, cpus=2)
    ada = accounts.user("ada")
    ada.detach("--shell", gate())
    sf.until_counts("1", running=1)
    kill(plain.pid)
    accounts.agent("ash", cpus=2, wait=False)
    until(lambda: cluster.state_of("ash") == "draining")
    ada.detach("--", "id", "-un")
    sf.touch()
    ada("wait", 2)
    assert ada("logs", 2).out == "ada\n" and sf.job("1").state == "succeeded"


def test_a_job_keeps_its_account_when_its_agent_loses_the_flag(sf, cluster, accounts):
    cluster.serve()
    agent = accounts.agent("ash", cpus=2)
    ada = accounts.user("ada")
    ada.detach("--shell", f"WORK={ada.work}; {gate()}; id -un")
    sf.until_counts("1", running=1)
    kill(agent.pid)
    flags = ("--shared", accounts.homes)
    cluster.agent("ash", *flags, cpus=2, prefix=accounts.prefix, wait=False)
    until(lambda: cluster.state_of("ash") == "draining")
    ada.detach("--", "id", "-un")
    ada.touch()
    ada("wait", 2)
    assert [ada("logs", batch).out for batch in (1, 2)] == ["ada\n", "root\n"]


def test_a_schedule_runs_under_the_account_of_its_owner(sf, cluster, accounts):
    cluster.serve()
    accounts.agent("ash")
    ada = accounts.user("ada")
    sf("user", "set", "(owner)", "--account", "bob")
    ada("schedule", "set", "s", "--cron", "* * * * * *", "--shell", f"id -un >> {ada.work}/who")
    assert ada.until_words("who", 1)[0] == "ada"


def test_outputs_wait_for_a_node_that_has_their_account_across_a_restart(sf, cluster, accounts):
    cluster.serve()
    cluster.agent("plain", "--shared", accounts.homes)
    cluster.agent("ash", "--run-as-submitter", "--label", "has=ada", prefix=accounts.prefix)
    sharing = accounts.agent("birch")
    ada = accounts.user("ada")
    script = f"WORK={ada.work}; {gate()}; touch o"
    ada.detach("--label", "has=ada", "--output", "o", "--shell", script)
    sf.until_counts("1", running=1)
    sharing.terminate()
    sharing.wait()
    ada.touch()
    until(lambda: "wait for a node with --run-as-submitter" in sf.client.why("1").message)
    kill(cluster.server.pid)
    cluster.serve()
    until(lambda: cluster.state_of("plain") == "ready")
    ada("get", 1, "--to", sf.work)
    assert (sf.work / "o").exists() and not (ada.work / "o").exists()
    accounts.agent("cedar")
    ada("wait", 1)
    assert (ada.work / "o").stat().st_uid == ADA


def test_cancel_ends_the_wait_for_a_publisher_and_keeps_the_results(sf, cluster, accounts):
    cluster.serve()
    cluster.agent("ash", "--run-as-submitter", "--label", "has=ada", prefix=accounts.prefix)
    sharing = accounts.agent("birch")
    ada = accounts.user("ada")
    script = f"WORK={ada.work}; {gate()}; touch o{{i}}"
    ada.detach("--label", "has=ada", "--range", "1-3", "--output", "o{i}", "--shell", script)
    sf.until_counts("1", running=1)
    sharing.terminate()
    sharing.wait()
    ada.touch()
    sf.until_counts("1", succeeded=3)
    assert "surefoot cancel ends the wait" in ada("why", 1).out

    assert "cancelled 1 job" in ada("cancel", "1/main/2").out
    assert sf.client.status("1").publishing == 2
    kill(cluster.server.pid)
    cluster.serve()
    assert "cancelled 2 jobs" in ada("cancel", 1).out
    assert "cancelled while no node could publish" in ada("wait", 1, code=1).err
    ada("get", 1, "--to", sf.work)
    assert (sf.work / "o2").exists() and not (ada.work / "o2").exists()

    accounts.agent("cedar")
    ada("retry", 1)
    ada("wait", 1)
    assert [(ada.work / f"o{i}").stat().st_uid for i in (1, 2, 3)] == [ADA] * 3
    assert ada("history", 1).out.count(" started ") == 3


def test_lookups_and_publishing_move_on_from_a_node_that_lacks_the_account(sf, cluster, accounts):
    cluster.serve()
    # The client lacks the input, so a node must look it up.
    (data := accounts.homes / "data").mkdir()
    (sf.root / "data").mkdir()
    (sf.root / "data/reference").write_text("data")
    accounts.prefix += ["sh", "-ec", f'mount --bind {sf.root}/data {data}; exec "$@"', "sh"]
    (sf.root / "only-root").write_text("root:x:0:0::/root:/bin/sh\n")
    forget = f'mount --bind {sf.root}/only-root /etc/passwd; exec "$@"'
    prefix = [*accounts.prefix, "sh", "-ec", forget, "sh"]
    cluster.agent("lacking", "--run-as-submitter", "--shared", accounts.homes, prefix=prefix)
    agent = accounts.agent("ash")
    ada = accounts.user("ada")
    reference = data / "reference"
    ada("run", "--input", reference, "--output", "copy", "--shell", f"cp {reference} copy")
    assert ada.read("copy") == "data"
    job = ("run", "--output", "o", "--shell", "printf data > o")
    ada(*job)
    (ada.work / "o").unlink()
    agent.terminate()
    agent.wait()
    agent = accounts.agent("birch")  # The server does not know yet that birch has the account.
    ada(*job)
    assert (ada.read("o"), (ada.work / "o").stat().st_uid) == ("data", ADA)
    (ada.work / "o").unlink()
    agent.terminate()
    agent.wait()
    assert 'has no Unix account "ada"' in ada(*job, code=None).err


def test_a_pools_nodes_run_jobs_as_their_submitters(sf, cluster, accounts, pools):
    cluster.serve(prefix=accounts.prefix)
    node, ada = {"run_as_submitter": True}, accounts.user("ada")
    assert "pulls its own images" in pools.apply(node=node, images=["alpine"], code=2).err
    assert "the server runs under" in sf("user", "set", "ada", "--account", "toor", code=2).err
    pools.apply(node=node, scratch=str(sf.root / "scratch"), shared=[str(accounts.homes)])
    ada("run", "--output", "who", "--shell", "id -un > who")
    assert (ada.read("who"), (ada.work / "who").stat().st_uid) == ("ada\n", ADA)
    ada("run", "--output", "kept", "--shell", "mkdir -m 0 kept; false", code=1)
    sf("pool", "delete", "here")
    until(lambda: not os.listdir(sf.root / "scratch"))


def test_an_agent_that_could_not_keep_accounts_apart_does_not_start(sf, cluster, accounts):
    sf.env |= {"SUREFOOT_TOKEN": f"sf_{'0' * 8}_{'0' * 48}"}
    flags = ("--server", cluster.url, "--run-as-submitter", "--dir")
    (theirs := sf.root / "theirs").mkdir()
    os.chown(theirs, BOB, BOB)
    assert f"can change {theirs}" in sf("agent", *flags, theirs / "a", code=2).err
    assert "may not enter" in sf("agent", *flags, sf.home / "a", code=2).err
    (in_use := sf.root / "common" / "renders").mkdir(0o755, parents=True)
    assert 'including "renders"' in sf("agent", *flags, in_use.parent, code=2).err
    assert in_use.stat().st_mode & 0o777 == 0o755
    assert (
        "only with apptainer"
        in sf("agent", *flags, theirs, "--container-runtime", "docker", code=2).err
    )
    install = ("service", "install", "agent", "--print", *flags, "/var/lib/a")
    assert " --run-as-submitter" in sf(*install).out
    assert "runs as root" in sf(*install, "--account", "nobody", code=2).err
    sf.prefix = [*accounts.prefix, "setpriv", "--reuid", "bob"]
    assert "started as root" in sf("agent", *flags, theirs, code=2).err

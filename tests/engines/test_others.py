"""The engines that need no service: local, command, and one from another package."""

import pytest

from tests.engines import contract
from tests.support.harness import gate, until

pytestmark = [pytest.mark.one_ledger, pytest.mark.slow]
# A cloud whose machines are processes. The boot script arrives on stdin, as user data would.
CLOUD = {
    "launch": """
        cd $WORK; cat > $SUREFOOT_NODE.boot
        setsid sh $SUREFOOT_NODE.boot > $SUREFOOT_NODE.out 2>&1 &
        echo $! > $SUREFOOT_NODE.vm
    """,
    "list": """
        cd $WORK; echo somebody-elses-machine
        for vm in $(ls | grep '.vm$'); do
          grep -qs '^State:.[^Z]' /proc/$(cat $vm)/status && echo ${vm%.vm} || echo ${vm%.vm} ended
        done
    """,
    "stop": """
        cd $WORK; pid=$(cat $SUREFOOT_NODE.vm) || exit 0
        grep -qs '^State:.[^Z]' /proc/$pid/status || exec rm $SUREFOOT_NODE.vm
        kill $pid || true
    """,
    "account": "cat $WORK/$SUREFOOT_NODE.out",
}
THEIRS = """
from surefoot import engines
from surefoot.engines.local import Local

class Theirs(Local):
    def launch(self, launch):
        if launch.node.endswith("-1"):
            raise KeyError("a bug")
        return super().launch(launch)
"""


def test_local_keeps_the_contract(sf):
    contract.holds("local", sf.work, {}, env=sf.env)


def test_command_keeps_the_contract(sf):
    contract.holds("command", sf.work, CLOUD, env=sf.env)


@pytest.fixture
def cloud(cluster, pools):
    cluster.serve(local="cpus: 1")

    def apply(code=0, keys=None, **commands):
        keys = {"server": cluster.url, "scale": {"idle": "1s"}, **(keys or {})}
        return pools.apply("cloud", "command", code, command=CLOUD | commands, **keys)

    yield apply
    pools.close()


def test_a_remote_pool_takes_over_from_the_servers_own_node(sf, pools, cloud):
    def where(*flags):
        return sf("run", *flags, "--", "printenv", "SUREFOOT_NODE").out

    own = where()
    cloud()
    assert where().startswith("cloud-") and where("--pool", "local") == own
    pools.until_empty()
    assert list(sf.work.glob("*.vm")) == []

    sf.detach("--range", "1-2", "--shell", gate())
    sf.until_counts("last", running=1)
    sf("pool", "delete", "cloud")
    sf.touch()
    until(lambda: not pools.client.pools())
    assert sf.status().counts.ready == 1, (
        "a batch of the deleted pool's fell to the server's own node"
    )
    assert "--pool local" in sf("why", "last").out
    sf("cancel", "last")
    assert where() == own


def test_an_engines_scripts_get_the_operators_cloud_settings_and_no_job_does(sf, cluster, pools):
    operators = {"AWS_PROFILE": "operators-lab", "AWS_SECRET_ACCESS_KEY": "operators-key"}
    cluster.serve(env=operators, local="cpus: 1, hide_home: false")
    note = "echo $AWS_PROFILE $AWS_SECRET_ACCESS_KEY > $WORK/{}.got\n"
    scripts = {name: note.format(name) + script for name, script in CLOUD.items()}
    start = [{"name": "look", "run": "env > $WORK/start.env"}]
    keys = {"server": cluster.url, "scale": {"idle": "1s"}, "start": start}
    pools.apply("cloud", "command", command=scripts, **keys)
    pools.apply("here", "local", scale={"idle": "1s"})

    user = cluster.user()
    for pool in ("cloud", "here", "local"):
        seen = user("run", "--pool", pool, "--shell", "env; cat /proc/$PPID/environ").out
        assert "WORK=" in seen and "operators-" not in seen
    assert "operators-" not in sf.read("start.env")
    pools.until_empty()
    for name in ("launch", "list", "stop"):
        assert sf.words(f"{name}.got") == [*operators.values()]
    pools.close()


def test_a_list_command_that_fails_or_forgets_ends_no_healthy_node(sf, pools, cloud):
    moods = """
        [ ! -e $WORK/fail ] || { echo 'token expired' >&2; exit 4; }
        [ ! -e $WORK/forget ] || { echo x >> $WORK/forgot; exit; }
    """
    cloud(list=moods + CLOUD["list"])
    sf.detach("--shell", gate())
    sf.until_counts("1", running=1)
    sf.touch("fail")
    until(lambda: pools.client.why("cloud").reason == "engine_error")
    assert "exited with code 4: token expired" in sf("why", "--pool", "cloud").out
    (sf.work / "fail").rename(sf.work / "forget")
    sf("pool", "resume", "cloud")
    sf.until_words("forgot", 2)
    (sf.work / "forget").unlink()
    sf.touch()
    sf("wait", 1)
    assert [each.reason for each in sf.job().attempts] == ["succeeded"]


def test_scripts_can_be_changed_unless_they_would_no_longer_find_a_machine(sf, pools, cloud):
    assert "the syntax check of the stop command" in cloud(code=2, stop="if then").err
    cloud(keys={"scale": {"min": 1}}, stop="true")
    (node,) = pools.until_nodes(1, "ready")
    assert f"does not find the pool's node {node.id}" in cloud(code=2, list="true").err
    cloud(keys={"scale": {"idle": "0s"}}, stop="true")
    pools.until_nodes(1, "stopped")
    sf.detach("--", "true")
    until(lambda: sf.client.why("1").reason == "pool_full")
    assert f"{node.id} has ended, but counts towards the pool's max" in sf("why", 1).out
    cloud()
    sf("wait", 1)


def test_agents_that_dial_loopback_open_no_wider_port(sf, cloud):
    said = cloud(keys={"server": "127.0.0.1"}).out
    assert "which connect to http://127.0.0.1:" in said
    assert sf("run", "--", "printenv", "SUREFOOT_NODE").out.startswith("cloud-")


def test_both_ends_of_a_long_complaint_are_shown(cloud):
    said = cloud(code=2, list="echo cause; echo; seq 20; false").err
    assert "exited with code 1: cause; 1; 2; 3; ...; 17; 18; 19; 20" in said


def test_a_token_that_a_command_prints_is_masked(sf, pools, cloud):
    cloud(
        keys={"scale": {"max_failed_starts": 1}}, launch='echo "refused $SUREFOOT_TOKEN" >&2; false'
    )
    sf.detach("--", "true")
    (node,) = pools.until_nodes(1, "start_failed")
    assert node.evidence.endswith("refused [token]")


def test_a_machine_that_boots_and_never_calls_in_is_stopped(sf, pools, cloud):
    silent = ["sh", "-c", "echo 'no route to host'; exec sleep 600"]
    cloud(keys={"agent": silent, "scale": {"start_timeout": "1s", "max_failed_starts": 1}})
    sf.detach("--", "true")
    (node,) = pools.until_nodes(1, "start_failed")
    assert node.evidence == (
        "its agent did not contact the server within 1s (start_timeout) after its allocation "
        "began to run: no route to host"
    )
    pools.until_empty()
    assert list(sf.work.glob("*.vm")) == []


def test_an_engine_of_another_package_is_found_and_its_bug_stays_with_its_pool(sf, pools):
    sf.write("site/theirs.py", THEIRS)
    sf.write("site/theirs-1.dist-info/METADATA", "Name: theirs\nVersion: 1\n")
    sf.write("site/theirs-1.dist-info/entry_points.txt", "[surefoot.engines]\nour = theirs:Theirs")
    sf.env["PYTHONPATH"] = str(sf.work / "site")
    pools.apply("p", "our")
    sf("run", "--pool", "p", "--", "true")
    assert "KeyError('a bug')" in pools.nodes("start_failed")[0].evidence
    (sf.home / "server.log").unlink()  # It has the bug's traceback.


def test_a_missing_extra_or_program_is_named(sf, pools):
    sf.write("site/lightkube.py", "raise ModuleNotFoundError(\"No module named 'lightkube'\")")
    sf.env |= {"PYTHONPATH": str(sf.work / "site"), "PATH": str(sf.work)}
    assert "pip install '.[kubernetes]'" in pools.apply("p", "kubernetes", code=2).err
    assert "sbatch is not on the server's PATH" in pools.apply("p", "slurm", code=2).err
    assert 'Did you mean "slurm"?' in pools.apply("p", "slrum", code=2).err

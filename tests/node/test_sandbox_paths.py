"""Which paths a sandbox allows, and what happens when a job swaps a symlink into one."""

import marshal
import os
import subprocess
import sys
from contextlib import closing
from hashlib import sha256

import pytest

from surefoot.node.keeper.job_files import delete_among_running_jobs, entries_in
from surefoot.node.sandbox.credentials import without_credentials
from surefoot.node.sandbox.layout import Layout
from surefoot.node.sandbox.modes import HiddenHome
from surefoot.node.sandbox.policy import policy_for
from surefoot.node.sandbox.publisher import SandboxedPublisher
from surefoot.node.sandbox.user_paths import (
    CannotSandbox,
    NotVisible,
    approved_input,
    check_destination,
    why_project_is_unusable,
)
from surefoot.protocol.link import Publication
from surefoot.spec import url_access
from surefoot.spec.files import File
from surefoot.spec.sandbox import SandboxPaths
from surefoot.storage.local.digests import reading
from surefoot.storage.local.symlink_limits import symlinks_only_to
from tests.support.needs import need_namespaces, need_program

# The symlink is there while bubblewrap mounts the project, and gone again when the job starts.
SWAP = """
import marshal, os, sys
from surefoot.node.keeper import protocol, sandbox, spawn
argv, checked = marshal.load(sys.stdin.buffer)
project = checked[0][0]
os.rename(project, project + b".real")
os.symlink(sys.argv[1], project)
built = sandbox.RunningSandbox(protocol.Sandbox(argv, project, checked))
built.wait_until_built()
os.unlink(project)
os.rename(project + b".real", project)
spawner = spawn.Spawner(protocol.KeeperPlan(b"/", {}, 0, None, None, 0, 0))
order = protocol.KeeperOrder(0, 0, [b"/bin/ls"], False, {}, 0, 0, 0, 0)
try:
    built.spawn(spawner, order, spawn.Confinement([], None, None, None, None))
except spawn.CannotStart as error:
    print(error.evidence)
"""


@pytest.fixture
def policy(tmp_path):
    """`shared` holds a project, the agent's directory, and the home of the agent's account."""
    for folder in ("project", "state/agent", "farm/.ssh", "farm/.config", "farm/work"):
        (tmp_path / "shared" / folder).mkdir(parents=True)
    (tmp_path / "software").mkdir()
    (tmp_path / "shared/state/agent/key").write_text("secret")
    (tmp_path / "shared/project/to-agent").symlink_to("../state/agent")
    (tmp_path / "shared/project/to-outside").symlink_to(tmp_path)
    (tmp_path / "shared/project/loop").symlink_to("loop")
    variables = {"HOME": f"{tmp_path}/shared/farm", "PATH": os.environ["PATH"]}
    paths = SandboxPaths(read=(f"{tmp_path}/software",))
    return policy_for(paths, [f"{tmp_path}/shared"], [f"{tmp_path}/shared/state/agent"], variables)


def is_allowed(check, *arguments):
    try:
        check(*arguments)
    except NotVisible:
        return False
    return True


def test_a_submitter_can_name_only_shared_paths_however_they_are_spelled(policy, tmp_path):
    for_input_and_project = {
        "shared": (True, True),
        "shared/project": (True, True),
        "shared/farm/work": (True, True),
        "software": (True, False),
        "/etc": (True, False),
        "/": (False, False),
        "/proc/self": (False, False),
        "shared/..": (False, False),
        "shared/farm": (False, False),
        "shared/farm/.config": (False, False),
        "shared/state/agent": (False, False),
        "shared/project/../state//agent/": (False, False),
        "shared/project/to-agent": (False, False),
        "shared/project/to-outside": (False, False),
        "shared/project/loop": (False, False),
    }
    paths = {name: os.path.join(tmp_path, name) for name in for_input_and_project}

    assert for_input_and_project == {
        name: (is_allowed(approved_input, policy, path), Layout(policy).add_project(path))
        for name, path in paths.items()
    }


def test_a_shared_project_that_cannot_be_entered_is_not_blamed_on_the_sandbox(policy, tmp_path):
    def said(path):
        return str(why_project_is_unusable(policy, f"{tmp_path}/{path}"))

    assert said("shared/gone").endswith("cannot be entered on this node: No such file or directory")
    for hidden in ("gone", "shared/state/agent/gone", "shared/project/to-agent/gone"):
        assert "out of reach" in said(hidden)


def test_a_misspelt_path_to_hide_is_reported(tmp_path, caplog):
    HiddenHome(SandboxPaths(hide=(str(tmp_path), f"{tmp_path}/secerts")), list, str(tmp_path))
    (warning,) = caplog.messages
    assert f"hide {tmp_path}/secerts, which this node cannot find" in warning


def test_publishing_cannot_enter_or_move_aside_a_private_directory(policy, tmp_path):
    outputs = ("project/frame", "project/to-agent", "project/to-agent/key", "state/", "farm/")
    root = f"{tmp_path}/shared/"

    allowed = [each for each in outputs if is_allowed(check_destination, policy, root, [each])]

    assert allowed == ["project/frame", "project/to-agent"]


def test_the_agent_reads_no_private_file_through_a_symlink_that_appears_late(policy, tmp_path):
    own, linked = (
        tmp_path / "shared" / each / "key" for each in ("state/agent", "project/to-agent")
    )

    with symlinks_only_to(policy.may_read):
        with reading(bytes(own)):
            pass
        with pytest.raises(PermissionError, match="sandbox"), reading(bytes(linked)):
            pass


def test_the_keeper_deletes_nothing_through_a_symlink_that_appears_late(tmp_path):
    for folder in ("scratch/a", "other"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "file").touch()
    (tmp_path / "scratch/big").touch()
    entries = list(entries_in(bytes(tmp_path / "scratch")))
    (tmp_path / "scratch/a").rename(tmp_path / "moved")
    (tmp_path / "scratch/a").symlink_to("../other")

    delete_among_running_jobs(entries)

    assert (tmp_path / "other/file").exists() and not (tmp_path / "scratch/big").exists()


def test_no_job_starts_if_its_project_was_swapped_for_a_symlink_while_it_was_mounted(
    policy, tmp_path
):
    need_program("bwrap", "bubblewrap")
    need_namespaces()
    layout = Layout(policy)
    assert layout.add_project(f"{tmp_path}/shared/project")
    checked = tuple((os.fsencode(a), os.fsencode(b), is_read) for a, b, is_read in layout.checked)
    order = marshal.dumps(([*map(os.fsencode, layout.arguments())], checked))

    printed = subprocess.check_output([sys.executable, "-c", SWAP, "state/agent"], input=order)

    assert b"was moved or replaced as the job started" in printed and b"key" not in printed.split()


def publish_frame(publisher, policy, project, tmp_path):
    (stored := tmp_path / "stored").write_text("pixels")
    file = File("frame", sha256(b"pixels").hexdigest(), 6)
    publication = Publication(1, f"{project}/", ["frame"], [file], [], 1)
    results = publisher.publish(policy, [publication], [file.digest], lambda _: bytes(stored))
    assert not any(each.error for each in results)


@pytest.mark.slow
def test_outputs_reach_a_shared_directory_that_was_replaced_while_another_is_gone(policy, tmp_path):
    need_program("bwrap", "bubblewrap")
    need_namespaces()
    (project := tmp_path / "film").mkdir()
    policy = policy._replace(shared=frozenset((str(project), f"{tmp_path}/gone")))

    with closing(SandboxedPublisher(f"{tmp_path}/publisher")) as publisher:
        publish_frame(publisher, policy, project, tmp_path)
        project.rename(tmp_path / "last-week")
        project.mkdir()
        publish_frame(publisher, policy, project, tmp_path)

    assert (project / "frame").read_text() == "pixels"


def test_a_publisher_that_cannot_start_is_not_taken_for_a_server_that_is_away(policy, tmp_path):
    publisher = SandboxedPublisher(f"{tmp_path}/publisher")
    with pytest.raises(CannotSandbox, match="see the agent's log"):
        publish_frame(publisher, policy._replace(program="/bin/false"), tmp_path, tmp_path)


def test_a_users_variables_name_no_file_for_the_agent_to_read_outside_the_sandbox():
    stated = {"IPFS_PATH": "/user", "SSL_CERT_FILE": "/user", "AWS_REGION": "r"}
    node = {"SSL_CERT_FILE": "/node"}

    used = url_access.on_node(
        stated, True, node, (), False, runs_as_submitter=False, is_sandboxed=True
    )

    assert used == {"SSL_CERT_FILE": "/node", "AWS_REGION": "r"}


def test_a_nodes_credentials_are_told_from_the_variables_that_jobs_need():
    needed = {
        "PATH": "/bin",
        "LM_LICENSE_FILE": "27000@server",
        "TOKENIZERS_PARALLELISM": "false",
        "https_proxy": "http://user:password@proxy",
        "AWS_CA_BUNDLE": "/etc/ssl/certs/ca-certificates.crt",
    }
    names = ("AWS_SESSION_TOKEN", "HF_TOKEN", "KUBECONFIG", "SSH_AUTH_SOCK", "api_key")
    credentials = dict.fromkeys(names, "x") | {"DATABASE_URL": "postgresql://me:password@db"}

    assert without_credentials(needed | credentials) == needed

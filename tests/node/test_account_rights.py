"""A root agent's file work under an account. Each swap is made at the worst moment, by a hook."""

import os
import pwd
import shutil
import subprocess
import sys
import tempfile
import threading
from hashlib import sha256
from pathlib import Path

import pytest

from surefoot.node.container_programs import Programs
from surefoot.node.files import stage_out, url_inputs
from surefoot.node.files.attempt_tracker import Manifest, StagedAttempt
from surefoot.node.files.closed_objects import ClosedObjects
from surefoot.node.files.object_cache import ObjectCache
from surefoot.node.files.submitter_rights import SubmitterRights
from surefoot.node.keeper import workspace
from surefoot.node.keeper.own_folder import OwnFolder
from surefoot.node.keeper.protocol import Ending, KeeperOrder, KeeperPlan
from surefoot.node.keeper.returns import JobReturns
from surefoot.node.keeper.spawn import CannotStart, Confinement, Spawner
from surefoot.protocol.link import Ended, Publication
from surefoot.protocol.states import Reason
from surefoot.spec import url_access
from surefoot.spec.files import File, OutputPath
from surefoot.storage.local import files
from surefoot.storage.local.account_rights import (
    acting_as,
    as_agent,
    cause_for_account,
    make_own_directory,
)
from surefoot.storage.local.digests import Digests
from surefoot.storage.local.publish import publish
from surefoot.storage.local.unix_accounts import UnixAccount
from surefoot.storage.parallel import for_each
from tests.support.accounts import ADA, BOB, STUDIO
from tests.support.needs import need_root

ACCOUNT = UnixAccount("ada", ADA, ADA, (ADA, STUDIO), "/")
SECRET = b"bob's secret"


@pytest.fixture
def root():
    """A directory that accounts can enter. It has ada's home, and a closed directory of bob's."""
    need_root()
    root = Path(tempfile.mkdtemp()).resolve()
    root.chmod(0o755)
    for name, uid in (("ada", ADA), ("bob", BOB)):
        (root / name).mkdir(0o700)
        os.chown(root / name, uid, uid)
    (root / "bob/secret").write_bytes(SECRET)
    (root / "bob/secret").chmod(0o644)
    (root / "agent/work").mkdir(parents=True)
    for each in ("agent", "agent/work"):
        (root / each).chmod(0o711)
    yield root
    shutil.rmtree(root)


@pytest.fixture
def objects(root):
    return ClosedObjects(str(root / "agent"), Digests(str(root / "agent/digests")))


def attempt_in(root):
    directory = root / "agent/work/1"
    outputs = [OutputPath("o")]
    manifest = Manifest(1, "/", str(directory), True, [], outputs, [], unix_account="ada")
    with acting_as(ACCOUNT):
        make_own_directory(bytes(directory))
        make_own_directory(manifest.control.encode())
        (directory / "o").write_text("a frame")
    return directory, StagedAttempt(manifest, ended=Ended(1, Reason.SUCCEEDED))


def collect(staged, objects):
    with acting_as(ACCOUNT):
        return stage_out.collect(staged, objects)


def stored(root):
    return [path.read_bytes() for path in root.glob("agent/objects/*/*")]


def before(monkeypatch, owner, name, swap):
    """Call `swap` just before the first call of a function."""
    real = getattr(owner, name)

    def hooked(*arguments, **options):
        monkeypatch.setattr(owner, name, real)
        swap()
        return real(*arguments, **options)

    monkeypatch.setattr(owner, name, hooked)


def test_only_the_acting_thread_and_the_threads_that_it_starts_lose_roots_rights(root):
    seen, may_look = {}, threading.Event()

    def look(who):
        may_look.wait()
        seen[who] = os.path.exists(root / "bob/secret"), os.getgroups()

    groups = os.getgroups()
    (other := threading.Thread(target=look, args=("other",))).start()
    with acting_as(ACCOUNT):
        may_look.set()
        other.join()
        with as_agent():
            look("agent")
        for_each(look, range(3), 3)
        with pytest.raises(PermissionError, match="may not start"):
            subprocess.run(["true"])
    look("afterwards")
    assert seen == {
        "other": (True, groups),
        "agent": (True, []),
        **dict.fromkeys(range(3), (False, [ADA, STUDIO])),
        "afterwards": (True, groups),
    }


@pytest.mark.parametrize("name", [None, "root", "no-such-account"])
def test_work_that_has_no_usable_account_is_refused_and_never_done_as_root(name):
    with pytest.raises(PermissionError, match="Unix account"):
        SubmitterRights(is_required=True).of(name)


@pytest.mark.parametrize("moment", ["of", "take"])
def test_an_output_that_is_swapped_for_a_symlink_after_its_check_stores_nothing(
    root, objects, monkeypatch, moment
):
    directory, staged = attempt_in(root)

    def swap():
        (directory / "o").unlink()
        (directory / "o").symlink_to(root / "bob/secret")

    before(monkeypatch, objects.digests if moment == "of" else objects, moment, swap)
    finished = collect(staged, objects)
    assert "cannot be stored: Permission denied" in finished.ended.evidence
    assert (finished.files, stored(root)) == ([], [])


def test_a_hard_link_to_a_file_that_the_account_may_not_read_stores_nothing(root, objects):
    directory, staged = attempt_in(root)
    (root / "bob/secret").chmod(0o600)
    (directory / "o").unlink()
    (directory / "o").hardlink_to(root / "bob/secret")  # As fs.protected_hardlinks=0 allows.
    assert "Permission denied" in collect(staged, objects).ended.evidence
    assert stored(root) == []


def test_an_output_that_changes_after_it_was_hashed_never_gets_the_old_checksum(
    root, objects, monkeypatch
):
    directory, staged = attempt_in(root)
    before(monkeypatch, objects, "take", lambda: (directory / "o").write_text("a forgery"))
    assert "changed while it was being stored" in collect(staged, objects).ended.evidence
    assert stored(root) == []


def test_a_job_keeps_no_hold_on_a_stored_output(root, objects):
    directory, staged = attempt_in(root)
    (directory / "o").chmod(0o6755)
    (file,) = collect(staged, objects).files
    with acting_as(ACCOUNT):
        (directory / "o").write_text("changed")
    status = os.stat(objects.path_of(file.digest))
    assert (stored(root), file.mode) == ([b"a frame"], 0o755)
    assert (status.st_uid, status.st_gid, status.st_mode & 0o7777) == (0, 0, 0o400)


def test_a_lookup_cannot_reach_a_closed_file_even_through_the_agents_descriptors(root, objects):
    cache = ObjectCache(objects, is_cache=False)
    with (root / "bob/secret").open() as held, acting_as(ACCOUNT):
        for target in (held.name, f"{root}/bob/absent", f"/proc/self/fd/{held.fileno()}"):
            with pytest.raises(url_inputs.CannotFetch, match="Permission denied"):
                url_inputs.find(target, {}, cache)
        with pytest.raises(url_inputs.CannotFetch, match="only built-in schemes"):
            url_inputs.find("archive://bob/secret", {}, cache)


def test_a_url_is_opened_with_no_variable_that_names_a_users_file():
    named = {"HOME": "/root", "AWS_CA_BUNDLE": "/a", "SSL_CERT_FILE": "/b", "IPFS_PATH": "/c"}
    kept = url_access.without_users_files(named | {"AWS_REGION": "r"}, {"SSL_CERT_FILE": "/node"})
    assert kept == {"AWS_REGION": "r", "SSL_CERT_FILE": "/node"}


def test_a_lent_input_is_not_hashed_again_and_is_copied_if_it_needs_another_mode(root, objects):
    directory, staged = attempt_in(root)
    file = File("in", *objects.store_stream([bytes(2 << 20)]), mode=0o600)
    program = File("program", file.digest, file.size, mode=0o700)
    with acting_as(ACCOUNT):
        assert objects.lend(file, staged.manifest.control, bytes(directory / "in"))
        assert not objects.lend(program, staged.manifest.control, bytes(directory / "program"))
        assert (directory / "in").read_bytes() == bytes(2 << 20)
        objects.take_back(file.digest, bytes(directory / "in"))
    assert not (directory / "in").exists()
    assert objects.digests.cached(objects.path_of(file.digest)) == file.digest


def test_a_directory_that_is_swapped_during_clean_up_costs_nobody_else_a_file(root, monkeypatch):
    directory, _ = attempt_in(root)
    with acting_as(ACCOUNT):
        (directory / "d").mkdir()
    real = files.may_access

    def swap(folder, mode):
        if folder.endswith(b"/d") and not os.path.islink(folder):
            os.rmdir(folder)
            os.symlink(root / "bob", folder)
        return real(folder, mode)

    monkeypatch.setattr(files, "may_access", swap)
    with pytest.raises(PermissionError):
        SubmitterRights(is_required=True).remove(bytes(directory))
    directory.chmod(0)
    SubmitterRights(is_required=True).remove(bytes(directory))
    assert ((root / "bob/secret").read_bytes(), directory.exists()) == (SECRET, False)


def test_a_keeper_that_frees_a_full_disk_deletes_nothing_through_a_swapped_directory(
    root, monkeypatch
):
    directory, _ = attempt_in(root)
    with acting_as(ACCOUNT):
        (directory / "d").mkdir()
        (directory / "d/secret").touch()

    def swap():
        (directory / "d").rename(directory / "moved")
        (directory / "d").symlink_to(root / "bob")

    before(monkeypatch, workspace, "delete", swap)
    workspace.Workspace(bytes(directory), None, 0, ACCOUNT).reclaim()
    assert ((root / "bob/secret").exists(), (directory / "o").exists()) == (True, False)


def test_a_keeper_reads_no_returns_from_a_hard_link_to_a_closed_file(root):
    directory, _ = attempt_in(root)
    (root / "bob/secret").write_text("key=secret\n")
    (root / "bob/secret").chmod(0o600)
    (path := directory / "returns").hardlink_to(root / "bob/secret")
    returns = JobReturns(OwnFolder(str(root)), (bytes(path), 100, 100), None, 0, ACCOUNT)
    returns.read_final_part()
    ending = returns.add_to(Ending(1, "succeeded"))
    assert (ending.reason, ending.returns) == ("return_invalid", None)


@pytest.mark.parametrize("planted", ["out", ".surefoot"])
def test_publishing_follows_no_symlink_into_somebody_elses_directory(root, objects, planted):
    file = File("out/secret", *objects.store_stream([b"a frame"]))
    order = Publication(1, f"{root}/ada/", [file.path], [file], [], 1, is_marked=True)
    with acting_as(ACCOUNT):
        (root / "ada" / planted).symlink_to(root / "bob")
        (outcome,) = publish([order], objects, objects.digests)
    assert "Permission denied" in outcome.error
    assert [path.read_bytes() for path in (root / "bob").iterdir()] == [SECRET]


def test_a_draft_that_is_swapped_for_a_symlink_cannot_change_another_files_checksum(root, objects):
    (shared := root / "reference").write_bytes(data := bytes(1 << 17))
    shared.chmod(0o644)
    os.utime(shared, (1, 1))
    with acting_as(ACCOUNT):
        (draft := root / "ada/draft").symlink_to(shared)
        objects.digests.cache_known(bytes(draft), "0" * 64)
    assert objects.digests.of(bytes(shared)).digest == sha256(data).hexdigest()


def test_a_mount_follows_a_swapped_symlink_only_as_far_as_the_account_could(root):
    script = f"""if True:
        import os
        from surefoot.storage.local.mounts import enter_namespace_for
        os.chdir("{root}/bob")
        for source in ("{root}/ada/input", "/proc/self/cwd/secret", "{root}/ada/own"):
            try:
                enter_namespace_for({ADA}, {ADA}, [], [(source.encode(), b"{root}/ada/at", True)])
            except OSError as error:
                print(error.strerror)
        print(open("{root}/ada/at").read(), "NoNewPrivs:\\t1" in open("/proc/self/status").read())
    """
    with acting_as(ACCOUNT):
        (root / "ada/input").symlink_to(root / "bob/secret")
        (root / "ada/own").write_text("own")
        (root / "ada/at").touch()
    said = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert said.splitlines() == ["Permission denied", "No such file or directory", "own True"]


@pytest.mark.parametrize("link", ["self/fd/{fd}", "{pid}/task/{pid}/fd/{fd}", "self/cwd"])
def test_no_link_in_proc_lets_an_account_list_or_write_past_a_closed_directory(
    root, objects, monkeypatch, link
):
    (drop := root / "bob/drop").mkdir()
    drop.chmod(0o777)
    (drop / "names").mkdir()
    monkeypatch.chdir(drop)
    file = File("out/frame", *objects.store_stream([b"a frame"]))
    order = Publication(1, f"{root}/ada/", [file.path], [file], [], 1)
    held = os.open(drop, os.O_RDONLY)
    with acting_as(ACCOUNT):
        (root / "ada/out").symlink_to("/proc/" + link.format(fd=held, pid=os.getpid()))
        (outcome,) = publish([order], objects, objects.digests)
        with pytest.raises(url_inputs.CannotFetch, match="Permission denied"):
            url_inputs.find(f"{root}/ada/out/", {}, ObjectCache(objects, is_cache=False))
    assert os.listdir(root / "ada/out") == ["names"]
    os.close(held)
    assert "Permission denied" in outcome.error


def test_an_account_sees_a_file_system_that_was_mounted_later_but_never_a_second_proc(root):
    script = f"""if True:
        import os, subprocess
        from surefoot.storage.local.account_rights import acting_as
        from surefoot.storage.local.unix_accounts import UnixAccount
        for mount in ("true", "mount -t tmpfs none $0; touch $0/self", "mount -t proc none $0"):
            subprocess.run(["sh", "-ec", mount, "{root}/agent"], check=True)
            with acting_as({ACCOUNT!r}):
                print(os.path.exists("{root}/agent/self"))
    """
    said = subprocess.check_output(["unshare", "--mount", sys.executable, "-c", script])
    assert said.split() == [b"False", b"True", b"False"]


def test_a_job_cannot_start_in_a_directory_that_only_the_keepers_descriptor_leads_to(root):
    (inner := root / "bob/inner").mkdir()
    inner.chmod(0o755)
    held, (reader, writer) = os.open(inner, os.O_RDONLY), os.pipe()
    plan = KeeperPlan(b"/proc/self/fd/%d" % held, {}, 0o022, None, None, 1.0, 1 << 20, None)
    order = KeeperOrder(1, 1, [b"true"], False, {}, 1000, 0, 0, 0)
    with pytest.raises(CannotStart) as refusal:
        Spawner(plan).spawn(
            order, Confinement([(writer, 1), (writer, 2)], None, None, None, ACCOUNT)
        )
    for descriptor in (held, reader, writer):
        os.close(descriptor)
    assert "cannot change to the directory" in refusal.value.evidence


def test_a_program_that_is_started_for_an_account_has_nothing_of_roots(root):
    script = "grep -E '^(Uid|Gid|Groups|CapPrm):' /proc/self/status | cut -f2- | xargs; pwd"
    with acting_as(ACCOUNT):
        said = Programs((), {"PATH": os.defpath}).run("sh", "-c", script).stdout
    assert said.split() == [*[str(ADA)] * 9, str(STUDIO), "0" * 16, "/"]


def test_a_refusal_names_the_agents_own_account_too():
    name = pwd.getpwuid(os.geteuid()).pw_name
    refusal = PermissionError(13, "Permission denied")
    assert cause_for_account(refusal) == f"Permission denied for the account {name}"

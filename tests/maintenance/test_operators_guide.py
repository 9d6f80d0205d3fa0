"""The recipes of docs/operating.md, as written. tests/sites has those that need systemd."""

import shutil
import subprocess

import pytest

from tests.support.harness import gate, until
from tests.support.needs import need_program
from tests.support.proxies import guide_block
from tests.support.services import free_port

pytestmark = [pytest.mark.sqlite_only, pytest.mark.slow]


def follow(sf, containing, then="", **variables):
    script = guide_block("sh", containing) + then
    env = sf.env | {name: str(value) for name, value in variables.items()}
    return subprocess.run(["sh", "-c", script], env=env, capture_output=True, text=True)


def test_a_backup_taken_while_a_job_runs_passes_its_check_unless_a_file_is_missing(sf):
    need_program("rsync")
    sf("secret", "set", "WORD", stdin=b"private")
    sf("run", "--output", "o", "--shell", "echo kept | tee o")
    sf.until_counts(sf.detach("--output", "p", "--shell", gate()), running=1)
    (backups := sf.root / "backups").mkdir()
    backup = follow(sf, "surefoot backup", BACKUPS=backups)
    assert backup.returncode == 0, backup

    (ledger,) = backups.glob("ledger-*.db")
    assert not (backups / "secret.key").exists()
    places = {
        "BACKUPS": backups,
        "LEDGER": ledger,
        "TMPDIR": sf.root,
        "KEY": sf.home / "secret.key",
    }
    use = "surefoot logs 1; surefoot run --secret WORD --shell 'echo ${#WORD}'"
    check = follow(sf, "mktemp", use, **places)
    assert (check.returncode, "kept\n7\n" in check.stdout) == (0, True), check
    assert sf.status("2").counts.running == 1

    for path in (backups / "store/objects").rglob("*"):
        if path.is_file():
            path.unlink()
    assert follow(sf, "mktemp", **places).returncode == 1


def test_a_backup_of_a_store_in_a_bucket_passes_its_check_once_the_bucket_is_copied(
    sf, cluster, minio
):
    need_program("rsync")
    bucket = minio.new_bucket()
    cluster.serve("--store", f"s3://{bucket}/surefoot", env=minio.keys, local="cpus: 1")
    sf("run", "--output", "o", "--shell", "echo kept | tee o")
    until(lambda: not list(sf.home.glob("cache/logs/*/*.log")))
    (backups := sf.root / "backups").mkdir()
    assert follow(sf, "surefoot backup", BACKUPS=backups).returncode == 0
    for key in minio.keys_in(bucket):
        path = backups / "store" / key.removeprefix("surefoot/")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(minio.get(f"{bucket}/{key}"))

    (ledger,) = backups.glob("ledger-*.db")
    places = {"BACKUPS": backups, "LEDGER": ledger, "TMPDIR": sf.root}
    check = follow(sf, "mktemp", "surefoot logs 1", **places)
    assert (check.returncode, "kept\n" in check.stdout) == (0, True), check


def test_a_lost_home_listens_again_or_restore_says_that_it_does_not(sf):
    need_program("rsync")
    sf("server", "run", "--background", "--listen", listen := f"127.0.0.1:{free_port()}")
    (backups := sf.root / "backups").mkdir()
    assert follow(sf, "surefoot backup", BACKUPS=backups).returncode == 0
    (ledger,) = backups.glob("ledger-*.db")
    sf("server", "stop")

    shutil.rmtree(sf.home)
    assert f"server run --background --listen {listen}" in sf("restore", ledger).out

    shutil.rmtree(sf.home)
    recovered = follow(sf, 'mkdir -p "$home"', BACKUPS=backups, LEDGER=ledger)
    assert (recovered.returncode, "--listen" in recovered.stdout) == (0, False), recovered
    assert listen in sf("server", "start").out


def test_an_admin_replaces_their_own_token(sf, cluster):
    cluster.serve()
    ada = cluster.user()
    ada.env["SUREFOOT_TOKEN"] = old = cluster.token("admin", "--user", "ada")
    rotated = follow(ada, 'token revoke "$OLD_ID"', "surefoot token list", OLD_ID=old.split("_")[1])
    assert (rotated.returncode, rotated.stdout.count("ada")) == (0, 2), rotated
    assert "revoked" in ada("status", code=3).err

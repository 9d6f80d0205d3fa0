"""Containers get real data: mounts, shared directories, large input directories and /dev/shm."""

import pytest

import surefoot
from tests.support import old_release
from tests.support.harness import until
from tests.support.runtimes import TAG
from tests.support.visitor import Visitor

pytestmark = pytest.mark.own_ledger
under_podman = pytest.mark.parametrize("image", ["podman"], indirect=True)


def folder_with(sf, name, text="hello"):
    (folder := sf.root / name).mkdir(parents=True)
    (folder / "file").write_text(text)
    return folder


def test_a_mount_is_read_only_unless_it_says_rw(sf, image):
    data, scratch = folder_with(sf, "my data"), folder_with(sf, "scratch")
    mounts = ("--mount", data, "--mount", "../scratch:/work:rw", "--mount", f"{data}/file:/one")
    script = f"cat '{data}/file' /one > /work/copy; if touch '{data}/new'; then exit 9; fi"
    sf("run", "--image", image, *mounts, "--shell", script)
    assert (scratch / "copy").read_text() == "hellohello"
    assert not (data / "new").exists()

    sf("run", "--image", image, "--mount", ".", "--shell", "echo hi > new", code=1)
    assert not (sf.work / "new").exists()
    assert "so is a mount unless it ends in :rw" in sf("why", "2/main/1").out


def test_shm_size_entrypoint_and_the_thread_count_reach_the_container(sf, image):
    flow = f"""
        steps:
          main:
            image: {image}
            cpus: 2
            shm_size: 200M
            entrypoint: [env, "FROM=the entrypoint $x"]
            run: head -c 100000000 /dev/zero > /dev/shm/big; echo "$FROM" $OMP_NUM_THREADS
    """
    sf.flow(flow)
    assert sf("logs", 1).out == "the entrypoint $x 2\n"


@under_podman
def test_a_mount_that_is_missing_or_hides_the_jobs_directory_fails_with_the_cause(sf, image):
    err = sf("run", "--image", image, "--mount", "/no/where", "--", "true", code=1).err
    assert '"/no/where" cannot be used on this node: No such file' in err
    hiding = f"{folder_with(sf, 'data')}:{sf.root}"
    assert "would hide" in sf("run", "--image", image, "--mount", hiding, "--", "true", code=1).err
    assert "use --shell" in sf("run", "--image", image, "--", "cp a b", code=1).err


@pytest.mark.slow
@under_podman
def test_mounts_and_the_entrypoint_are_in_the_cache_key_and_shm_size_is_not(
    sf, runtimes, image, monkeypatch
):
    sf.prefix = runtimes.on_this_network  # So that the test can reach the dashboard.
    one, two = folder_with(sf, "one", "1"), folder_with(sf, "two", "2")
    run = ("run", "--image", image, "--output", "o", "--shell", "cat /in/file > o")
    assert sf.json(*run, "--mount", f"{one}:/in")["cached"] == 0
    assert sf.json(*run, "--mount", f"{one}:/in", "--shm-size", "1G")["cached"] == 1
    planned = sf(*run, "--mount", f"{two}:/in", "--shm-size", "1G", "--dry-run").lines
    assert planned[0] == f"# main runs in the image {image}, mount {two}:/in:ro, shm_size 1G"
    assert sf.json(*run, "--mount", f"{one}:/in:rw")["cached"] == 0
    assert 'the step key "mounts" changed' in sf("why", 3).out
    page = Visitor(sf.json("ui")["url"]).ask("/ui/b/2/main/1").text
    assert f"mount {one}:/in:ro, shm_size 1G" in page

    monkeypatch.setenv("SUREFOOT_HOME", str(sf.home))
    batch = surefoot.Batch("python", directory=sf.work)
    keys = {"mounts": [f"{two}:/in"], "entrypoint": "env A=1"}
    batch.step("main", image=image, outputs=["o"], run="cat /in/file > o", **keys)
    batch.submit().wait()
    assert sf.read("o") == "2"
    assert sf.json(*run, "--mount", f"{two}:/in", "--entrypoint", "env A=1")["cached"] == 1
    assert sf.json(*run, "--mount", f"{two}:/in")["cached"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("image", ["podman", "apptainer"], indirect=True)
def test_a_job_reads_a_directory_of_30_000_files(sf, image):
    data = sf.root / "data"
    (data / "empty").mkdir(parents=True)
    (nothing := sf.root / "nothing").mkdir()
    for number in range(30_000):
        (data / f"sample-{number}").write_text(f"{number}\n")
    script = f"find {data} -type f | xargs -n 500 cat | wc -l > o; ls {data}/empty {nothing}; "
    script += f"if touch {data}/new; then exit 9; fi"
    files = ("--input", data, "--input", nothing, "--output", "o")
    sf("run", "--image", image, *files, "--shell", script)
    assert sf.words("o") == ["30000"]


@pytest.mark.slow
@under_podman
def test_symlinks_in_an_input_directory_and_many_single_inputs_can_be_read(sf, image):
    real, links, far = (folder_with(sf, name, name) for name in ("deep/real", "links", "far"))
    for number in range(300):
        (real / f"{number}.fq").write_text("x")
        (links / f"{number}.fq").symlink_to(f"../deep/real/{number}.fq")
    (sf.root / "hop").symlink_to(far)
    (links / "through").symlink_to(sf.root / "hop/file")
    # From this name, the relative symlinks would lead to a directory that does not exist.
    (alias := sf.root / "deep/alias").symlink_to(links)
    for top in (links, alias):
        script = f"cat {top}/through {top}/*.fq > o"
        sf("run", "--image", image, "--input", top, "--output", "o", "--shell", script)
        assert sf.read("o") == "far" + "x" * 300
    each = ("--input", f"{real}/*.fq", "--output", "o", "--shell", f"cat {real}/*.fq > o")
    sf("run", "--image", image, *each)
    assert sf.read("o") == "x" * 300


def test_a_nodes_shared_directories_are_visible_and_read_only(sf, cluster, runtimes, image):
    shared = folder_with(sf, "nfs")
    cluster.serve(prefix=runtimes.prefix)
    cluster.agent("ash", "--shared", shared, prefix=runtimes.prefix)
    script = f"cat {shared}/file; if touch {shared}/new; then exit 9; fi"
    assert cluster.user()("run", "--image", image, "--shell", script).out == "hello"


@pytest.mark.slow
@under_podman
def test_a_remote_caller_can_mount_only_what_the_node_shares(sf, cluster, runtimes, image):
    shared, private = folder_with(sf, "nfs"), folder_with(sf, "nfs-private", "secret")
    (shared / "out").symlink_to(private)
    (shared / "within").symlink_to(shared / "file")
    cluster.serve(prefix=runtimes.prefix)
    cluster.agent("ash", "--shared", shared, prefix=runtimes.prefix)
    user, run = cluster.user(), ("run", "--image", image, "--shell", "cat /in", "--mount")

    assert user(*run, f"{shared}/within:/in").out == "hello"
    assert "leads outside this node's shared" in user(*run, f"{shared}/out/file:/in", code=1).err
    for source in (f"{private}/file", f"{shared}/../nfs-private/file"):
        batch = user(*run, f"{source}:/in", "--detach").out.strip()
        assert f"needs a node that shares {private}/file" in user("why", batch).out
    assert sf(*run, f"{private}/file:/in").out == "secret"  # The server's owner may mount anything.


@pytest.mark.slow
def test_an_agent_of_release_0_1_gets_no_step_with_mounts(sf, cluster, runtimes, inside, tmp_path):
    (tmp_path / "old").mkdir()
    cluster.serve(prefix=runtimes.prefix)
    cluster.token()
    cluster.sf = old_release.using(sf, old_release.install(tmp_path / "old"))
    cluster.agent("ash", prefix=runtimes.prefix)
    cluster.sf = sf
    batch = sf.detach("--image", TAG, "--mount", sf.root, "--", "true")
    until(lambda: "for mounts, shm_size or entrypoint" in sf("why", batch).out)
    sf("run", "--image", TAG, "--cpus", 1, "--output", "o", "--", "cp", "/version", "o")
    assert sf.status(batch).counts.succeeded == 0


def test_a_file_system_mounted_inside_a_read_only_mount_is_read_only_too(sf, runtimes, image):
    (inner := sf.root / "data/other disk").mkdir(parents=True)
    runtimes.run("mount", "-t", "tmpfs", "tmpfs", inner)
    try:
        runtimes.run("touch", inner / "file")
        script = "ls /in/other*; if rm /in/other*/file; then exit 9; fi"
        run = ("run", "--image", image, "--mount", f"{inner.parent}:/in", "--shell", script)
        assert sf(*run).out == "file\n"
    finally:
        runtimes.run("umount", "--lazy", inner)

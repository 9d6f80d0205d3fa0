"""Jobs as objects, with a server that shares no disk with the script, and with a bucket."""

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.one_ledger]


def test_a_remote_server_gets_the_inputs_and_the_script_gets_the_files(
    sf, batch, cluster, monkeypatch, tmp_path
):
    cluster.serve()
    cluster.agent("ash")
    for name, value in cluster.user().env.items():
        if name.startswith("SUREFOOT_"):
            monkeypatch.setenv(name, value)
    sf.write("my words", "b\na\n")
    sort, count = batch.job("sort"), batch.job("count")
    sort.run(f"sort {batch.input('my words')} > {sort.file('out')}")
    count.run(f"wc -l < {sort.file('out')} > {count.file('n')} # {'long ' * 30_000}")
    batch.publish(count.file("n"), "n")
    batch.publish(count.file("n"), tmp_path / "outside/n")
    assert batch.submit().wait().state == "succeeded"
    assert (sf.read("n"), (tmp_path / "outside/n").read_text()) == ("2\n", "2\n")
    assert sort.file("out").read_text() == "a\nb\n"
    assert not (sf.work / "_surefoot").exists()


def test_files_come_from_a_bucket_and_go_to_one(batch, minio, monkeypatch):
    url = f"s3://{(bucket := minio.new_bucket())}"
    for name, value in minio.keys.items():
        monkeypatch.setenv(name, value)
    for key in ("in/a b", "in/x.bam", "other/x.bai"):
        minio.put(f"{bucket}/{key}", f"{key}\n".encode())
    pair = batch.input_group({".bam": f"{url}/in/x.bam", ".bai": f"{url}/other/x.bai"})
    one, folder = batch.input(f"{url}/in/a b"), batch.input(f"{url}/other/")
    job = batch.job("cat")
    job.run(f"cat {one} {pair}.bam {pair}.bai {folder}/* > {job.file('all')}")
    batch.publish(job.file("all"), f"{url}/out/1/all")
    batch.publish(one, f"{url}/out/2/")
    assert batch.submit().wait().state == "succeeded"
    assert job.file("all").read_text() == "in/a b\nin/x.bam\nother/x.bai\nother/x.bai\n"
    assert minio.keys_in(bucket)[-2:] == ["out/1/all", "out/2/a b"]

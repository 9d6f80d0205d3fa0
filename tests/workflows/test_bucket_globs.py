"""A glob over a bucket's keys."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from surefoot.spec import paths
from surefoot.storage.backends.buckets import globbing
from surefoot.storage.backends.buckets.bucket import Bucket
from surefoot.storage.schemes import storage_for
from tests.support.s3_front import S3Front

pytestmark = pytest.mark.one_ledger
FILES = ["top.fq", "r/a.fq", "r/.hidden.fq", "r/s1/a.fq", "r/s1/b.txt", "r/s1/deep/c.fq", "r2/a.fq"]
FILES += ["r/s2/a.fq", "r/s2/[x] é.fq", "r/.surefoot/a.fq"]
PATTERNS = ["*", "*.fq", "r/*", "r/*/", "r*/a.fq", "r/s?/a.fq", "r/s[!1]/*", "r/**", "r/**/*.fq"]
PATTERNS += ["**/a.fq", "r/*/*/", "**/s*/", "r/s1/b.txt", "r/.*", "absent/*", "*/*/deep/*"]


@pytest.mark.parametrize("max_folders", [1, 500])
def test_a_pattern_matches_what_it_would_on_a_disk(cloud, tmp_path, monkeypatch, max_folders):
    monkeypatch.setattr(globbing, "_MAX_FOLDERS_TO_VISIT", max_folders)
    top = f"{cloud.scheme}://{(name := cloud.new_bucket())}/"
    for key in ("r/", "r/s1/", "r/spare/", *FILES):
        cloud.put(f"{name}/{key}", b"x" if key.endswith("a.fq") else b"")
        (tmp_path / key).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / key).mkdir() if key.endswith("/") else (tmp_path / key).touch()
    for pattern in PATTERNS:
        on_disk = paths.on_disk(pattern, str(tmp_path))
        wanted = [top + p for p in on_disk if p.endswith("/") or (tmp_path / p).is_file()]
        assert sorted(storage_for(top, cloud.keys).glob(top + pattern)) == wanted, pattern


def test_each_match_is_a_job_with_the_usual_placeholders(sf, cloud):
    top = f"{cloud.scheme}://{(name := cloud.new_bucket())}"
    sf.env |= cloud.keys
    for key in ("s1/a.fq", "s1/index", "s2/b.fq", "s2/index"):
        cloud.put(f"{name}/run/{key}", f"{key}\n".encode())
    text = f"""
        params: {{run: run}}
        steps:
          join:
            each: {{glob: "{top}/{{run}}/*/*.fq"}}
            inputs: ["{{path}}", "{{path.parent}}/index"]
            outputs: ["{{path.parent.name}}-{{path.stem}}.txt"]
            run: cat {{path}} {{path.parent}}/index > {{outputs}}
          all: {{inputs: ["*.txt"], outputs: [all], run: "cat {{inputs}} > all"}}
    """
    sf.write("w.yaml", text)
    assert len(sf.json_lines("run", "w.yaml", "--dry-run")) == 3
    sf.flow(text)
    assert (sf.words("s2-b.txt"), len(sf.words("all"))) == (["s2/b.fq", "s2/index"], 4)
    assert sf("run", "--glob", f"{top}/run/*/", "--", "echo", "{}").lines in (
        [f"{top}/run/s1/", f"{top}/run/s2/"],
        [f"{top}/run/s2/", f"{top}/run/s1/"],
    )


def test_a_glob_that_cannot_be_listed_says_why_and_submits_nothing(sf, minio):
    top = f"s3://{minio.new_bucket()}"
    sf.env |= minio.keys
    for pattern, flags, cause in (
        (f"{top}/*", (), "matches nothing"),
        ("s3://absent/*", (), "the bucket does not exist"),
        ("s3://lab*/x", (), "valid bucket name"),
        ("http://127.0.0.1:1/*", (), "cannot be listed"),
        (f"{top}/*", ("--env", "AWS_SECRET_ACCESS_KEY=wrong"), "the secret is wrong"),
    ):
        assert cause in sf("run", "--glob", pattern, *flags, "--", "true", code=2).err
    assert sf.json_lines("status") == []


@pytest.mark.slow
def test_a_listing_of_several_pages_is_whole_and_a_narrow_glob_skips_it(minio):
    top, keys = f"s3://{minio.new_bucket()}/", [f"many/{n:04}" for n in range(2001)]
    bucket = Bucket(top, minio.keys)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda key: bucket.write(key, b"x", 1), [*keys, "one"]))
    with closing(S3Front(minio)) as front:
        storage = storage_for(top, front.keys)
        assert (storage.glob(f"{top}*"), len(front.heard)) == ([f"{top}one"], 1)
        for pattern in ("many/*", "**/[0-9]*"):
            assert sorted(storage.glob(top + pattern)) == [top + key for key in keys]

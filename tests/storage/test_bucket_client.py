"""`Bucket` and the `Storage` for buckets do the same on MinIO and on Azurite."""

import io
import os
import urllib.request

import pytest

from surefoot.storage.backends.buckets.bucket import PIECE_BYTES, Bucket
from surefoot.storage.schemes import storage_for

pytestmark = pytest.mark.one_ledger


@pytest.fixture
def name(cloud):
    return cloud.new_bucket()


@pytest.fixture
def bucket(cloud, name):
    return Bucket(f"{cloud.scheme}://{name}", cloud.keys)


@pytest.mark.parametrize("size", [0, 5, PIECE_BYTES, PIECE_BYTES + 1])
def test_an_object_has_one_etag_and_keeps_its_bytes_and_attributes(cloud, name, bucket, size):
    key, data = "d/a b#%41[é]?", os.urandom(size)
    etag = bucket.write(key, io.BytesIO(data), size, **{"a-mark": "x-y"})
    (listed,), described = bucket.list_objects("d"), bucket.describe(key)
    assert (listed.key, listed.size) == (key, size)
    assert listed.etag == described.etag == bucket.head(key).etag == etag
    assert described.attributes["a-mark"] == "x-y"
    assert b"".join(bucket.read(listed)) == cloud.get(f"{name}/{key}") == data


def test_a_write_or_a_read_that_expects_an_older_object_is_refused(bucket):
    assert bucket.replace("k", None, b"one")
    first = bucket.head("k")
    assert bucket.replace("k", None, b"two") is None
    assert bucket.replace("k", first, b"six")
    assert bucket.replace("k", first, b"ten") is None
    with pytest.raises(FileExistsError):
        list(bucket.read(first))
    assert list(bucket.read(bucket.head("k"))) == [b"six"]


def test_deleting_twice_is_not_an_error(bucket):
    bucket.write("k", b"x", 1)
    bucket.delete("k")
    bucket.delete("k")
    assert bucket.head("k") is None


def test_a_missing_bucket_is_named_as_the_cause(cloud):
    with pytest.raises(FileNotFoundError, match="the bucket does not exist"):
        Bucket(f"{cloud.scheme}://absent", cloud.keys).write("k", b"", 0)


def test_markers_are_folders_and_empty_files_are_files(cloud, name):
    for key in ("d/", "d/full/", "d/empty/", "d/full/nothing", "d/hadoop_$folder$"):
        cloud.put(f"{name}/{key}", b"")
    cloud.put(f"{name}/d/full/x", b"x")
    storage, top = storage_for(f"{cloud.scheme}:", cloud.keys), f"{cloud.scheme}://{name}/d/"
    found = {(e.url.removeprefix(top), e.is_directory) for e in storage.list_directory(top)}
    folders = {(folder, True) for folder in ("", "empty/", "hadoop/")}
    # MinIO does not list the marker of a folder that has files.
    assert found - {("full/", True)} == folders | {("full/nothing", False), ("full/x", False)}
    assert storage.list_directory(f"{top}absent/") == []


def test_a_folder_on_s3_that_has_only_its_marker_is_empty_and_not_missing(minio):
    minio.put(f"{(name := minio.new_bucket())}/empty/", b"")
    (entry,) = storage_for("s3:", minio.keys).list_directory(f"s3://{name}/empty/")
    assert entry.is_directory


def test_the_markers_of_azure_data_lake_are_folders(azurite):
    top = f"az://{(name := azurite.new_bucket())}/d/"
    azurite.put(f"{name}/d/sub", b"", "x-ms-meta-hdi_isfolder: true")
    storage = storage_for(top, azurite.keys)
    assert [each.url for each in storage.list_directory(top)] == [top, f"{top}sub/"]
    assert storage.stat(f"{top}sub") is None


def test_a_key_that_is_also_a_folder_is_a_marker_only_if_it_is_empty(azurite):
    top = f"az://{(name := azurite.new_bucket())}/d/"
    azurite.put(f"{name}/d/a", b"")
    azurite.put(f"{name}/d/a/b/c", b"x")
    storage = storage_for(top, azurite.keys)
    assert [each.url for each in storage.list_directory(top)] == [top, f"{top}a/b/c"]
    azurite.put(f"{name}/d/a", b"data")
    with pytest.raises(OSError, match="both a file and a folder"):
        storage.list_directory(top)


def test_a_shared_access_signature_in_a_connection_string_is_enough(azurite):
    name, endpoint = azurite.new_bucket(), azurite.keys["AZURE_STORAGE_ENDPOINT"]
    text = f"BlobEndpoint={endpoint};SharedAccessSignature={azurite.signature_for(name)}"
    bucket = Bucket(f"az://{name}", {"AZURE_STORAGE_CONNECTION_STRING": text})
    bucket.write("k", b"x", 1)
    bucket.copy("k", "copy")
    bucket.delete("k")
    assert [b"".join(bucket.read(each)) for each in bucket.list_objects("")] == [b"x"]


def test_the_botocore_client_has_the_buckets_keys_and_none_of_the_machines(minio, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "absent")
    minio.put(f"{(name := minio.new_bucket())}/k", b"x")
    client = Bucket(f"s3://{name}", minio.keys).s3_client()
    assert client.get_object(Bucket=name, Key="k")["Body"].read() == b"x"
    url = client.generate_presigned_url("get_object", {"Bucket": name, "Key": "k"})
    assert urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).read() == b"x"

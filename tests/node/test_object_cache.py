from surefoot.node.files.object_cache import ObjectCache
from surefoot.spec.files import File
from surefoot.storage.directory_objects import Objects
from surefoot.storage.local.digests import Digests


def test_a_url_is_announced_and_dropped_by_the_digest_that_the_server_knows(tmp_path):
    objects = Objects(str(tmp_path), Digests(str(tmp_path / "digests")))
    cache = ObjectCache(objects, is_cache=True, limit_bytes=1)
    content, size = objects.store_stream([bytes(100_000)])
    cache.real_digests[of_etag := "e" * 64] = content
    cache.note([File("https:/host/file", of_etag, size)])
    assert cache.take_changes(from_the_start=True).added == [of_etag]
    assert len(cache.evict()) == 1
    assert cache.take_changes().dropped == [of_etag]

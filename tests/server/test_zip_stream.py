"""Streaming a ZIP file."""

import asyncio
import io
import tracemalloc
import zipfile

import pytest

from surefoot.home import Home
from surefoot.server.http.cut_short import CutShort
from surefoot.server.http.zip_stream import Member, zipped


def write(folder, members, file):
    async def each():
        for member in members:
            yield member

    async def run():
        async for block in zipped(Home(str(folder)), each()):
            file.write(block)

    asyncio.run(run())
    return file


def test_a_download_that_breaks_after_an_inner_zip_file_is_no_valid_archive(tmp_path):
    async def failing():
        yield b"the start"
        raise CutShort

    inner = write(tmp_path, [Member("inner", 1, 0o644, 0, b"x")], io.BytesIO()).getvalue()
    members = [Member("a.zip", len(inner), 0o644, 0, inner), Member("b", 99, 0o644, 0, failing())]
    with pytest.raises(CutShort):
        write(tmp_path, members, received := io.BytesIO())
    assert inner in received.getvalue()
    assert not zipfile.is_zipfile(received)


@pytest.mark.slow
def test_more_members_than_plain_zip_allows_are_not_kept_in_memory(tmp_path):
    count, growth = 66_000, []

    def members():
        for number in range(count):
            if number == count - 5000:
                tracemalloc.start()
            yield Member(f"frames/{number}", 1, 0o644, 2e9, b"x")
        growth.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()

    with (tmp_path / "all.zip").open("w+b") as file:
        archive = zipfile.ZipFile(write(tmp_path, members(), file))
        assert len(archive.namelist()) == count and archive.read("frames/65999") == b"x"
    assert growth[0] < 500_000

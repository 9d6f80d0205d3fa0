"""Publishing to a local disk deletes only the files that it can restore from the store."""

import os

import pytest

from surefoot.protocol.link import Publication
from surefoot.spec.files import File
from surefoot.storage.directory_objects import Objects
from surefoot.storage.local.digests import Digests
from surefoot.storage.local.publish import publish
from tests.support.replaced import kept


class StoreWithEditor(Objects):
    """The real store, with a user who can write to the project while an output is being copied."""

    edit = None

    def copy_out(self, file, target):
        super().copy_out(file, target)
        edit, self.edit = self.edit, None
        if edit:
            edit()


class Project:
    """A directory to which one batch after another publishes the same output."""

    def __init__(self, root):
        self.path = root / "project"
        self.store = StoreWithEditor(str(root / "store"), Digests(str(root / "digests")))
        self.published = []
        self._batch = 0

    def publish(self, texts, output="out/"):
        """Publish files with these paths and texts. Return the paths that were moved aside."""
        self._batch += 1
        files = [File(output)] if output.endswith("/") else []
        for path, text in texts.items():
            files.append(File(path, *self.store.store_stream([text.encode()])))
        earlier, self.published = self.published, files
        order = Publication(self._batch, f"{self.path}/", [output], files, earlier, self._batch)
        (outcome,) = publish([order], self.store, self.store.digests)
        assert {path: (self.path / path).read_text() for path in texts} == texts
        return sorted(path for path, _ in outcome.moved_aside)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_a_file_that_was_published_and_is_still_in_the_store_is_deleted(project):
    project.publish({"out/old": "one", "out/both": "one"})
    assert project.publish({"out/new": "two", "out/both": "two"}) == []
    assert sorted(os.listdir(project.path / "out")) == ["both", "new"]
    assert os.listdir(project.path) == ["out"]


def test_a_users_file_in_an_output_directory_is_kept(project):
    project.publish({"out/old": "", "out/both": ""})
    (project.path / "out/sub").mkdir()
    (project.path / "out/sub/mine").write_text("mine")
    project.publish({"out/new": "\n", "out/both": ""})
    assert sorted(os.listdir(project.path / "out")) == ["both", "new"]
    assert kept(project.path) == {"out/sub/mine": "mine"}


def test_a_published_file_that_the_store_no_longer_has_is_moved_aside(project):
    project.publish({"out/r": "one", "out/s": "one"})
    project.store.remove([project.published[-1].digest])
    assert project.publish({"out/r": "two", "out/s": "two"}) == ["out/r", "out/s"]
    assert kept(project.path) == {"out/r": "one", "out/s": "one"}


def test_a_file_that_is_still_open_for_writing_is_kept_with_what_is_written_later(project):
    project.publish({"out/r": "one", "out/s": "one"})
    with (project.path / "out/r").open("a") as file:
        project.publish({"out/r": "two", "out/s": "two"})
        file.write(" mine")
    assert kept(project.path) == {"out/r": "one mine"}


@pytest.mark.parametrize(
    ("output", "edited"),
    [("out/", "out/changes"), ("out/", "out/stays"), ("out/", "out/new"), ("one", "one")],
)
def test_an_edit_that_is_made_during_the_copy_is_moved_aside(project, output, edited):
    def texts(version):
        if output == "out/":
            return {"out/changes": version, "out/stays": "same"}
        return {"one": version}

    def append():
        with (project.path / edited).open("a") as file:
            file.write(" mine")

    project.publish(texts("1"), output)
    project.store.edit = append
    assert project.publish(texts("2"), output) == [edited]
    assert kept(project.path) == {edited: texts("1").get(edited, "") + " mine"}

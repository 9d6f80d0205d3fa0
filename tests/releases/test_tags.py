"""Tags are sent to other versions and stored, so renaming a class must never change one."""

import ast
from pathlib import Path
from typing import get_args

import surefoot
from surefoot.protocol import link
from surefoot.spec.batch import Part
from surefoot.spec.files import Reference

RELEASED = """
    Hello Started Output Ended Traced Released Holding Report Finished Saved Found Cached Beat
    Leaving Unstaged Published Impaired Health Gone Welcome Plan Start Stop Discard StoreAgain
    Sweep Noted Find Peek Publish Forget Close Orders Farewell NoRoom FreeSpace
    Fixed Made Remote page edges inputs outputs
"""


def test_every_released_tag_is_still_in_use():
    unions = (link.FromAgent, link.FromServer, link.Event, link.Order, Reference, Part)
    tags = {kind.__struct_config__.tag for union in unions for kind in get_args(union)}
    assert set(RELEASED.split()) <= tags


def test_no_tag_is_made_from_a_class_name():
    sources = (path.read_text() for path in Path(surefoot.__file__).parent.rglob("*.py"))
    classes = (
        node
        for text in sources
        if "tag=" in text
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.ClassDef)
    )
    tags = [word.value for node in classes for word in node.keywords if word.arg == "tag"]
    assert len(tags) >= len(RELEASED.split())
    assert all(isinstance(tag, ast.Constant) and isinstance(tag.value, str) for tag in tags)

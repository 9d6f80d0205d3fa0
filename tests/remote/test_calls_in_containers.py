"""A function call in a container gets a new Python there, and gives the same results."""

import os
import subprocess
import sys

import pytest

pytestmark = [pytest.mark.own_ledger, pytest.mark.slow]
PROGRAM = """
import os, sys, surefoot

def load():
    global MODEL
    MODEL = open("/version").read()

def use(data):
    return MODEL, data * 2

image, *mounts = sys.argv[1:]
with surefoot.Executor(initializer=load, image=image, mounts=mounts, python=sys.executable) as pool:
    large = pool.submit(use, bytes(2_000_000))
    print(pool.submit(use, 1).result(), pool.submit(lambda r: len(r[1]), large).result())
    print(repr(pool.submit(use, None).exception())[:9])
"""


@pytest.mark.parametrize("image", ["podman"], indirect=True)
def test_values_and_exceptions_come_out_of_a_container(sf, image):
    # The image has only busybox, so it borrows this machine's Python.
    folders = {"/usr/lib", "/lib", "/lib64", sys.base_prefix, sys.prefix}
    command = [*sf.prefix, sys.executable, "-c", PROGRAM, image, *filter(os.path.exists, folders)]
    printed = subprocess.check_output(command, cwd=sf.work, env=sf.env, text=True)
    assert printed.splitlines() == ["('first', 2) 4000000", "TypeError"]

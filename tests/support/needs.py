"""Tests that need more than Python skip without it, except in CI, where a skip is a failure."""

import os
import shutil
import subprocess
from functools import cache

import pytest


def need(condition, how_to_get_it):
    if not condition:
        (pytest.fail if os.environ.get("SUREFOOT_TESTS_NEED_ALL") else pytest.skip)(how_to_get_it)


def need_program(name, package=None):
    need(shutil.which(name), f"needs {name}: apt-get install {package or name}")


@cache
def _can_unshare():
    command = ["unshare", "--map-root-user", "--mount", "--uts", "true"]
    return shutil.which("unshare") and subprocess.run(command, capture_output=True).returncode == 0


def need_root():
    need(os.geteuid() == 0, "needs root, for network namespaces")


def need_namespaces():
    need(_can_unshare(), "needs unshare(1) and user namespaces")

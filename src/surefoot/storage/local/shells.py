"""Choose the shell that runs a pool's scripts on this machine."""

import shutil


def strict_shell() -> list[str]:
    return ["bash", "-e", "-o", "pipefail"] if shutil.which("bash") else ["sh", "-e"]

"""An image's entrypoint is refused only if it cannot have used the job's command."""

import subprocess

import pytest

from surefoot.node.runtimes.entrypoints import PRINT_SCRIPT, script_in, usable_entrypoint
from surefoot.node.runtimes.image_stores import BadImage


def read(program):
    return script_in(subprocess.check_output(["sh", "-c", PRINT_SCRIPT, "sh", program], text=True))


def entrypoint_with(tmp_path, text):
    (path := tmp_path / "entry point").write_text(text)
    path.chmod(0o755)
    return (str(path),)


@pytest.mark.parametrize(
    "text",
    [
        "#!/bin/sh\necho usage: $0; exit 0",
        '#!/usr/bin/env bash\n# exec "$@"\nexec ./server\n',
        "#!/bin/bash -e\n",
    ],
)
def test_a_script_that_never_uses_its_arguments_is_refused(tmp_path, text):
    with pytest.raises(BadImage, match="never uses its arguments"):
        usable_entrypoint("image", entrypoint_with(tmp_path, text), read)


@pytest.mark.parametrize(
    "text",
    [
        '#!/bin/sh\nexport A=1\nexec "$@"',
        "#!/bin/bash\ntool --in ${1:?}",
        "#!/bin/sh\n. /opt/start.sh",
        "#!/bin/sh\nfor file\ndo wc $file; done",
        "#!/usr/bin/env python\nimport tool",
    ],
)
def test_an_entrypoint_that_may_use_its_arguments_is_kept(tmp_path, text):
    entrypoint = entrypoint_with(tmp_path, text)
    assert usable_entrypoint("image", entrypoint, read) == entrypoint

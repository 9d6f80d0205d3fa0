import pytest

from surefoot.core.explain.containers import hints
from surefoot.spec.containers import StepMount


@pytest.mark.parametrize(
    ("stderr", "words"),
    [
        ("/bin/cat: can't open '/data/a.fq': No such file or directory", 'If "/data/a.fq" is on'),
        ("FileNotFoundError: [Errno 2] No such file or directory: '/data/a'", 'If "/data/a" is on'),
        ("dd: error writing '/dev/shm/x': No space left on device", "--shm-size"),
        ("This might be caused by insufficient shared memory (shm).", "--shm-size"),
        ("cat: /refs/typo: No such file or directory", None),
        ("/opt/run.sh: line 3: data/a: No such file or directory", None),
        ("dd: error writing 'big': No space left on device", None),
    ],
)
def test_why_names_the_container_only_if_it_may_be_the_cause(stderr, words):
    found = hints(stderr, [StepMount("/lab/refs", "/refs")])
    assert [words in each for each in found] == ([True] if words else [])

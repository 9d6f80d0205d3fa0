"""How many generated cases a test tries: all of them in CI, and a fifth of them elsewhere."""

import os


def cases(in_ci):
    return in_ci if os.environ.get("SUREFOOT_TESTS_NEED_ALL") else in_ci // 5

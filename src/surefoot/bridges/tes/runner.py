"""The TES runner, under the module name that release 0.1 used.

A keeper outlives an upgrade, so it may still start a queued job whose command names this module.
"""

import sys

from surefoot.node.runtimes.tes.runner import main

if __name__ == "__main__":
    sys.exit(main())

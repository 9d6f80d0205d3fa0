"""Keep the credentials of the store away from jobs."""

import os


def take_keys() -> dict[str, str]:
    """Remove the AWS variables from this process's environment, and return them.

    Otherwise obstore and jobs would find them there.
    """
    return {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("AWS_")}

"""Keep the credentials of the store away from jobs."""

import os


def take_keys() -> dict[str, str]:
    """Take the AWS variables out of this process, where obstore and jobs would find them."""
    return {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("AWS_")}

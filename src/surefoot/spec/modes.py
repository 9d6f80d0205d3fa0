"""The modes in which a step or a batch can run.

A submission is stored and sent as separate flags, which keep their released names. `StepSpec` and
`Context` in `batch.py` turn those flags into these modes, and all other code asks for the mode.
"""

from enum import Enum, auto


class WorkdirMode(Enum):
    """The directory in which a step's jobs run, and so where they read their inputs."""

    PROJECT = False, True
    """The project directory, because the jobs read their inputs there."""
    PROJECT_OR_SCRATCH = False, False
    """The project directory if the node has it, or else a scratch directory for the batch."""
    OWN = True, False
    """A new directory for each attempt, into which the job's inputs are staged."""
    OWN_NEAR_PROJECT = True, True
    """Like `OWN`, but some inputs are not in the store, and are staged from the project."""

    def __init__(self, is_own: bool, needs_project: bool) -> None:
        self.is_own = is_own
        """True if each attempt has its own directory.

        Other jobs read the project directory, so they must wait until their inputs are published.
        """
        self.needs_shared_project = needs_project
        """True if the jobs can run only on a node that shares the project directory."""


class SubmitterMode(Enum):
    """How a batch reached the server, which decides what its jobs may use."""

    LOCAL = auto()
    """Through the server's Unix socket. Jobs get the submitter's whole environment."""
    REMOTE = auto()
    """Over the network.

    Jobs get their node's environment, with the variables that their steps name. The server's own
    node opens no path or URL for such a batch.
    """


class PublisherMode(Enum):
    """Who copies a batch's outputs from the store to their destination."""

    NODE = auto()
    CLIENT = auto()
    """The submitter's client, because no node shares the destination."""

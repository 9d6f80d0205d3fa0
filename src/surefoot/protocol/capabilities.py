"""What an agent can do beyond release 0.1. It lists these when it links to a server.

A server works with the previous release's agents. It sends an agent nothing that the agent has not
said it understands, and keeps a job off a node that lacks what the job needs.
"""

from enum import StrEnum

FIRST_VERSION = "0.1.0"
"""The version of a peer that does not state one."""


class Capability(StrEnum):
    """Messages carry these as plain text, so that a newer agent may list unknown ones."""

    FILE_DATES = "file_dates"
    """It reads the messages about files that have dates, and directories that have modes."""
    REAL_INPUTS = "real_inputs"
    """It gives a job a real file for an input of any size, and follows `stage`."""
    SAFE_PUBLISHING = "safe_publishing"
    """It destroys only bytes that were published at that very path."""


ALL_CAPABILITIES = tuple(each.value for each in Capability)
NEEDED_FOR = {
    Capability.REAL_INPUTS.value: "for an input over 1 MiB, or one that has stage",
    Capability.SAFE_PUBLISHING.value: "to publish to a bucket safely",
}
"""What a job needs a newer agent for, as `why` says it."""

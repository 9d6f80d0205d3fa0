"""Translate messages to and from version 1 of the keeper's protocol, which release 0.1 used.

A keeper outlives an upgrade, so a new agent may have an old keeper. And an old agent that is still
running starts its next keeper from the upgraded files.
"""

from surefoot.node.keeper.protocol import ENDED, START, Ending, KeeperOrder, Message, Wrapper

_ORDER_FIELDS = KeeperOrder._fields.index("leftover_grace_seconds")
_ENDING_FIELDS = Ending._fields.index("cut_short")


def for_old_keeper(command: Message) -> Message:
    """Remove the fields that a version 1 keeper does not know, because they would crash it.

    No mounts are lost, because orders for such a keeper never have any.
    """
    if command[0] == START:
        return START, command[1][:_ORDER_FIELDS]
    return command


def ended_record(order: KeeperOrder, ending: Ending) -> Message:
    """Build an ENDED record, without any field that would crash the agent that sent the order.

    Only an old agent names no returns file in an order to this keeper.
    """
    return ENDED, *(ending if order.returns else ending[:_ENDING_FIELDS])


def implied_wrapper(order: KeeperOrder) -> Wrapper:
    """Return what an old agent meant by the name of the runtime in its order."""
    if order.version_1_runtime == "apptainer":
        return Wrapper(
            gpu_variables=(b"APPTAINERENV_CUDA_VISIBLE_DEVICES",),
            directories=(order.directory + b".control",) if order.directory else (),
        )
    is_docker = order.version_1_runtime == "docker"
    return Wrapper(limits_memory=True, hides_peak_memory=True, needs_mark=is_docker)

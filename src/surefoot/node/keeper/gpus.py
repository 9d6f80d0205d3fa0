"""Tell a job which GPUs the keeper has chosen for it."""

from surefoot.node.keeper.protocol import GPU_FLAGS, GpuFlag, KeeperOrder


def assign_gpus(order: KeeperOrder, gpus: list[bytes]) -> None:
    """Put the GPUs in the order's variables, and in the arguments of its wrapper or sandbox."""
    listed = b",".join(gpus)
    order.variables[order.gpu_variable] = listed
    if (sandbox := order.sandbox) and sandbox.gpu_files:
        files = dict.fromkeys(file for gpu in gpus for file in sandbox.gpu_files[gpu])
        for file in files:
            sandbox.argv.extend((b"--dev-bind-try", file, file))
        if files:  # The driver numbers only the GPUs that it can open.
            order.variables[order.gpu_variable] = b",".join(b"%d" % n for n in range(len(gpus)))
    if wrapper := order.wrapper:
        order.variables.update(dict.fromkeys(wrapper.gpu_variables, listed))
        if wrapper.gpu_flag:
            at = order.argv.index(GPU_FLAGS)
            order.argv[at : at + 1] = gpus_as_flags(wrapper.gpu_flag, gpus)


def gpus_as_flags(flag: GpuFlag, gpus: list[bytes]) -> list[bytes]:
    template, devices, takes_list = flag
    chosen = [devices[gpu] for gpu in gpus]
    return [template % each for each in ([b",".join(chosen)] if takes_list else chosen)]

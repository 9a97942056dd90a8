"""Open the device that the user names. A GPU is used only in a way that has passed the self-check."""

from importlib.util import find_spec

from pydarknet.backends import open_backend, requested_gpu, require_precision
from pydarknet.backends.reference import Ops
from pydarknet.errors import DeviceError, log
from pydarknet.network.parameters import Parameters


def open_device(
    device: str,
    threads: int | None = None,
    precision: str = "fp32",
    *,
    to_train: Parameters | None = None,
    default_gpu: int = 0,
) -> Ops:
    """`auto` is a GPU if one works, and otherwise the CPU. A GPU that is named never becomes the CPU.

    On a GPU, tf32 rounds the factors of convolutions to 10 bits, and bf16 keeps feature maps and
    filters in 7. Parameters stay float32. The CPU always works in fp32.

    to_train     the network that will be trained, which is then checked on the GPU too
    default_gpu  the one that `auto` and `cuda` stand for
    """
    require_precision(precision)
    index = requested_gpu(device, default_gpu)
    if index is None:
        if to_train and device == "auto" and (advice := unused_driver()):
            log.warning("%s", advice)
        return open_backend("cpu" if device == "auto" else device, threads)

    from pydarknet.backends import cuda
    from pydarknet.devices.fallback import fastest_correct

    try:
        return fastest_correct(cuda.open_gpu(index, precision), to_train)
    except DeviceError as error:
        if device != "auto" or isinstance(error, cuda.UnsupportedPrecision):
            raise
        log.warning("using the CPU, as -nogpu would: %s", error)
    return open_backend("cpu", threads)


def unused_driver() -> str | None:
    """What to install, on a machine that has NVIDIA's driver and no CuPy."""
    from pydarknet.backends.cuda import driver

    if find_spec("cupy") or not driver.driver_cuda():
        return None
    return (
        f"this machine has NVIDIA's driver, but pydarknet lacks the extra for GPUs; {driver.install_advice()}"
    )

"""pydarknet's command line, on a machine whose two "GPUs" are the stand-in of devices.py."""

import sys
from pathlib import Path

from backends.cuda.devices import HostDevice

from pydarknet.backends import cuda
from pydarknet.backends.cuda import cache
from pydarknet.cli import main, trainer


def open_gpu(index, precision):
    print(f"Opened stand-in {index}", flush=True)
    device = HostDevice(precision)
    device.index = device.address_on_bus = index
    return device


if __name__ == "__main__":
    cuda.count_gpus, cuda.open_gpu = lambda: 2, open_gpu
    trainer.has_cuda_extra = lambda wanted: True
    cache.folder = lambda: Path(__file__).with_name("__pycache__")  # beside the stand-in's kernels
    sys.exit(main(sys.argv[1:]))

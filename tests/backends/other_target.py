"""`other_target.py NAME`: build the CPU engine as for another processor, test it, and assemble it.

LLVM runs vectors of any width on this machine, so the target's own tile shapes and masks are tested
here. Then each kernel is compiled for the real target, and its count of fused multiply-adds printed.
"""

import importlib.util
import re
import sys
from pathlib import Path
from unittest import mock

import llvmlite.binding as llvm
import numba
import pytest

ROOT = Path(__file__).parents[2]
TARGETS = {
    "AVX-512": ("x86_64", "skylake-avx512", "+avx,+avx512f", r"vfmadd\w+\s.*zmm"),
    "NEON": ("aarch64", "generic", "+neon", r"fmla\s+v\d+\.4s"),
}


def pretend(processor, features):
    name = "pydarknet.backends.cpu.machine"
    spec = importlib.util.spec_from_file_location(name, ROOT / "pydarknet/backends/cpu/machine.py")
    sys.modules[name] = importlib.util.module_from_spec(spec)
    with (
        mock.patch("platform.machine", lambda: processor),
        mock.patch.object(numba.config, "CPU_FEATURES", features),
    ):
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def assemble(source, processor, cpu):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    triple = f"{processor}-unknown-linux-gnu"
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu=cpu, opt=1)
    module = llvm.parse_assembly(re.sub(r"(?m)^target (datalayout|triple) .*", "", source))
    module.triple, module.data_layout = triple, str(machine.target_data)
    return machine.emit_assembly(module)


def main(name):
    processor, cpu, features, fused = TARGETS[name]
    sys.path.insert(0, str(ROOT))
    assert name == pretend(processor, features).NAME
    if status := pytest.main(
        ["-q", "-p", "no:cacheprovider", str(ROOT / "tests/backends/test_ops.py"), "-k", "cpu-2"]
    ):
        return status

    from pydarknet.backends.cpu.kernel import Kernel
    from pydarknet.backends.cpu.program import _work
    from pydarknet.backends.cpu.tile import _variants

    modules = [module for key, module in sys.modules.items() if key.startswith("pydarknet.backends.cpu.")]
    kernels = {value for module in modules for value in vars(module).values() if isinstance(value, Kernel)}
    natives = {f"{each.function.__module__}.{each.function.__name__}": each.native for each in kernels}
    for name, native in (natives | {"pydarknet.backends.cpu.tile": _variants()}).items():
        count = len(re.findall(fused, assemble(native.inspect_llvm(), processor, cpu)))
        print(f"assembled {name} {count}")
    bare = numba.njit(_work.signatures, _nrt=False)(_work.py_func)  # Numba's own runtime is already x86 code
    assemble(bare.inspect_llvm(bare.signatures[0]), processor, cpu)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))

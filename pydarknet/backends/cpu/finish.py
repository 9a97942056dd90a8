"""A convolution's last write: bias, activation and addend, while the sums are still in cache."""

from typing import NamedTuple

from pydarknet.activations import activate
from pydarknet.backends.cpu.kernel import AsMap
from pydarknet.backends.cpu.vector import Vector, is_given, load_some, store_some
from pydarknet.jit import Floats, scalar


class Finish(NamedTuple):
    biases: Floats
    activation: int
    addend: AsMap
    out: AsMap


@scalar
def finish(how: Finish, biased: Vector, addend: Floats, out: Floats, count: int) -> None:
    """Write the first `count` lanes of one vector."""
    result = activate(how.activation, biased)
    if is_given(how.addend.data):
        result += load_some(addend, count)
    store_some(out, result, count)

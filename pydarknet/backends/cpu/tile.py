"""The one inner loop behind every convolution and its gradients: a product of two matrices.

    c[r, :] (+)= Σₖ a[rows[r] + steps[k]] · b[k, :]         r < height, k < depth

    a   anywhere. Two tables of offsets address it, so it may be a matrix, its transpose, or the
        windows of an image, and is never packed.
    b   (depth, NR), a packed panel
    c   (height, NR)

Only the vectors that hold the first `width` columns are computed. A `lanewise` product, for
depthwise convolution, reads a[... + j] for column j rather than one value for all columns.
"""

from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from pydarknet.backends.cpu.machine import LANES, MR, NR, NV
from pydarknet.backends.cpu.vector import VECTOR, broadcast, call, read, write
from pydarknet.jit import Floats, Ints, scalar_out_of_line

I64 = ir.IntType(64)


class Walk(NamedTuple):
    """How a product addresses `a`."""

    rows: Ints
    steps: Ints
    lanewise: int


@scalar_out_of_line
def multiply(
    c: Floats, a: Floats, walk: Walk, b: Floats, height: int, width: int, depth: int, add: int
) -> None:
    """Overwrite c with the product, or `add` to it."""
    vectors = 1 if width <= LANES else 2 if width <= 2 * LANES else NV
    r = 0
    while r < height:
        left = height - r
        rows = min(left, MR) if left >= 2 * MR - 1 or left <= MR else left // 2  # 4 + 4 beats 6 + 2
        variant = (walk.lanewise * (NV + 1) + vectors) * (MR + 1) + rows
        _register_tile(variant, c + r * NR, a, walk.rows + r, walk.steps, b, depth, add)
        r += rows


@intrinsic
def _register_tile(
    typing: Any, variant: Any, c: Any, a: Any, rows: Any, steps: Any, b: Any, depth: Any, add: Any
) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        done = builder.append_basic_block()
        switch = builder.switch(values[0], done)
        for lanewise in False, True:
            for vectors in sorted({1, 2, NV}):
                for height in range(1, MR + 1):
                    builder.position_at_end(builder.append_basic_block())
                    switch.add_case((lanewise * (NV + 1) + vectors) * (MR + 1) + height, builder.block)
                    _emit_tile(builder, lanewise, vectors, height, *values[1:])
                    builder.branch(done)
        builder.position_at_end(done)

    return types.void(types.int64, c, a, rows, steps, b, types.int64, types.int64), emit


def _emit_tile(builder: Any, lanewise: bool, vectors: int, height: int, *values: Any) -> None:
    """height × vectors sums stay in registers for the whole depth."""
    c, a, rows, steps, b, depth, add = values

    def at(pointer: Any, offset: Any) -> Any:
        return builder.gep(pointer, [I64(offset) if isinstance(offset, int) else offset])

    def look_up(table: Any, index: Any) -> Any:
        return builder.sext(builder.load(at(table, index)), I64)

    places = {(r, v): at(c, r * NR + v * LANES) for r in range(height) for v in range(vectors)}
    starts = [at(a, look_up(rows, r)) for r in range(height)]
    before = builder.block
    with builder.if_then(builder.icmp_signed("!=", add, I64(0))):
        loaded, adding = {key: read(builder, place) for key, place in places.items()}, builder.block
    first = {key: _merge(builder, (VECTOR(None), before), (loaded[key], adding)) for key in places}

    entry, loop, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.cbranch(builder.icmp_signed(">", depth, I64(0)), loop, after)
    builder.position_at_end(loop)
    k = _merge(builder, (I64(0), entry))
    sums = {key: _merge(builder, (first[key], entry)) for key in places}
    step, panel_row = look_up(steps, k), at(b, builder.mul(k, I64(NR)))
    columns = [read(builder, at(panel_row, v * LANES)) for v in range(vectors)]
    last = {}
    for r, start in enumerate(starts):
        source = at(start, step)
        shared = None if lanewise else broadcast(builder, builder.load(source))
        for v, column in enumerate(columns):
            factor = read(builder, at(source, v * LANES)) if lanewise else shared
            last[r, v] = call(builder, f"llvm.fmuladd.v{LANES}f32", VECTOR, factor, column, sums[r, v])
            sums[r, v].add_incoming(last[r, v], loop)
    following = builder.add(k, I64(1))
    k.add_incoming(following, loop)
    _forbid_unrolling(builder.cbranch(builder.icmp_signed("<", following, depth), loop, after))

    builder.position_at_end(after)
    results = {key: _merge(builder, (first[key], entry), (last[key], loop)) for key in places}
    for key, place in places.items():
        write(builder, place, results[key])


def _merge(builder: Any, *arrivals: tuple[Any, Any]) -> Any:
    node = builder.phi(arrivals[0][0].type)
    for value, block in arrivals:
        node.add_incoming(value, block)
    return node


def _forbid_unrolling(branch: Any) -> None:
    """The loop is bound by its multiplications. Unrolled, it only takes longer to compile."""
    module = branch.module
    node = ir.MDValue(module, [], name=str(len(module.metadata)))
    node.operands = (node, module.add_metadata(["llvm.loop.unroll.disable"]))
    branch.set_metadata("llvm.loop", node)

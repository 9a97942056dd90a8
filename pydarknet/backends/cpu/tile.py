"""The one inner loop behind every convolution and its gradients: a product of two matrices.

    sum = start[places[r] + j] + Σₖ a[rows[r] + steps[k]] · b[k, j]      r < height, j < width, k < depth
    out[places[r] + j] = max(sum, slope · sum)

    a     anywhere. Tables of offsets address it, so it may be a matrix, its transpose, or the
          windows of an image, and is never packed.
    b     (depth, NR), with rows `b_step` apart: NR in a packed panel

A `lanewise` product, for depthwise convolution, reads a[... + j] for column j rather than one value
for all columns. It may read, and ignore, up to NR values past the last column of a, b and start.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from pydarknet.backends.cpu.machine import LANES, MR, NR, NV
from pydarknet.backends.cpu.vector import VECTOR, broadcast, call, read, write, write_some
from pydarknet.jit import Floats, Ints, scalar

I64 = ir.IntType(64)


class OffsetTables(NamedTuple):
    """How a product addresses its operands."""

    rows: Ints
    steps: Ints
    places: Ints
    lanewise: int
    b_step: int = NR


class Sums(NamedTuple):
    start: Floats
    start_step: int  # 1 if it lies as `out` does; 0 to repeat one row, such as biases; -1 to start from zero
    out: Floats
    slope: float  # 1 changes nothing


@scalar
def multiply_packed(
    c: Floats, a: Floats, tables: OffsetTables, b: Floats, height: int, width: int, depth: int, add: bool
) -> None:
    """Overwrite c, which is (height, NR), or `add` to it. Whole vectors are written."""
    multiply(Sums(c, 1 if add else -1, c, 1.0), a, tables, b, height, (width + LANES - 1) & -LANES, depth)


@scalar
def multiply(
    sums: Sums, a: Floats, tables: OffsetTables, b: Floats, height: int, width: int, depth: int
) -> None:
    """Whole tiles of MR rows, and then the rest in up to two smaller ones: 4 + 4 is faster than 6 + 2."""
    vectors = (width + LANES - 1) // LANES
    r = 0
    while r < height:
        left = height - r
        rows = MR if left >= 2 * MR - 1 else left if left <= MR else left // 2
        tiles = max((left + 1) // MR - 1, 1) if left % MR else left // MR
        variant = (tables.lanewise * NV + vectors - 1) * MR + rows - 1
        offsets = tables.rows + r, tables.steps, tables.places + r
        start, tail = sums.start, width - (vectors - 1) * LANES
        _register_tiles(
            variant,
            (tiles, a, *offsets, b, tables.b_step, depth, start, sums.start_step, sums.out, tail, sums.slope),
        )
        r += tiles * rows


@intrinsic
def _register_tiles(typing: Any, variant: Any, operands: Any) -> Any:
    """Each variant is a function of its own, with all the registers to itself."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        arguments = cgutils.unpack_tuple(builder, values[1])
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        functions = []
        for shape in product((0, 1), range(1, NV + 1), range(1, MR + 1)):
            function = cgutils.get_or_insert_function(builder.module, kind, "tiles_{}_{}_{}".format(*shape))
            if function.is_declaration:
                function.linkage = "internal"
                _emit_tiles(ir.IRBuilder(function.append_basic_block()), *shape, *function.args)
            functions.append(function)
        table = cgutils.global_constant(builder, "tiles", ir.Constant.literal_array(functions))
        builder.call(builder.load(builder.gep(table, [I64(0), values[0]])), arguments)

    return types.void(types.int64, operands), emit


def _emit_tiles(builder: Any, lanewise: int, vectors: int, height: int, *operands: Any) -> None:
    """For each tile, height × vectors sums stay in registers for the whole depth."""
    tiles, a, rows, steps, places, b, b_step, depth, start, start_step, out, tail, slope = operands
    cells = {key: cgutils.alloca_once(builder, VECTOR) for key in product(range(height), range(vectors))}

    def at(pointer: Any, offset: Any) -> Any:
        return builder.gep(pointer, [I64(offset) if isinstance(offset, int) else offset])

    def look_up(table: Any, index: Any) -> Any:
        return builder.sext(builder.load(at(table, index)), I64)

    with _loop(builder, tiles) as tile:
        numbers = [builder.add(builder.mul(tile, I64(height)), I64(r)) for r in range(height)]
        for cell in cells.values():
            builder.store(VECTOR(None), cell)
        with builder.if_then(builder.icmp_signed(">=", start_step, I64(0))):
            for (r, v), cell in cells.items():
                builder.store(
                    read(
                        builder,
                        at(at(start, builder.mul(look_up(places, numbers[r]), start_step)), v * LANES),
                    ),
                    cell,
                )

        sources = [at(a, look_up(rows, number)) for number in numbers]
        with _loop(builder, depth) as k:
            step, panel_row = look_up(steps, k), at(b, builder.mul(k, b_step))
            columns = [read(builder, at(panel_row, v * LANES)) for v in range(vectors)]
            for (r, v), cell in cells.items():
                source = at(sources[r], step)
                factor = (
                    read(builder, at(source, v * LANES))
                    if lanewise
                    else broadcast(builder, builder.load(source))
                )
                fused = call(
                    builder, f"llvm.fmuladd.v{LANES}f32", VECTOR, factor, columns[v], builder.load(cell)
                )
                builder.store(fused, cell)

        with builder.if_then(builder.fcmp_ordered("!=", slope, slope.type(1))):
            slopes = broadcast(builder, builder.fptrunc(slope, ir.FloatType()))
            for cell in cells.values():
                total = builder.load(cell)
                scaled = builder.fmul(total, slopes)
                builder.store(builder.select(builder.fcmp_ordered(">", scaled, total), scaled, total), cell)

        targets = [at(out, look_up(places, number)) for number in numbers]
        writes = {
            key: (at(targets[key[0]], key[1] * LANES), builder.load(cell)) for key, cell in cells.items()
        }
        for (_, v), pair in writes.items():
            if v < vectors - 1:
                write(builder, *pair)
        write_some(builder, [writes[r, vectors - 1] for r in range(height)], tail)
    builder.ret_void()


@contextmanager
def _loop(builder: Any, count: Any) -> Iterator[Any]:
    """A counted loop that LLVM will not unroll: that would only make it slower to compile."""
    with cgutils.for_range(builder, count) as loop:
        yield loop.index
        latch = builder.block
    module = builder.module
    node = ir.MDValue(module, [], name=str(len(module.metadata)))
    node.operands = (node, module.add_metadata(["llvm.loop.unroll.disable"]))
    latch.terminator.set_metadata("llvm.loop", node)

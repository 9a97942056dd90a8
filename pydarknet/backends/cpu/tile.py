"""The one inner loop behind every convolution and its gradients: a product of two matrices.

    sum = biases[j] + Σₖ a[rows[r] + steps[k]] · b[k, j]      r < height, j < width, k < depth
    out[places[r] + j] = max(sum, slope · sum) + addend[places[r] + j]

    a     anywhere. Tables of offsets address it, so it may be a matrix, its transpose, or the
          windows of an image, and is never packed.
    b     (depth, NR), with rows `b_step` apart: NR in a packed panel

A `lanewise` product, for depthwise convolution, reads a[... + j] for column j rather than one value
for all columns. It may read, and ignore, up to NR values past the last column of a, b, biases and addend.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import product
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from pydarknet.backends.cpu import vector
from pydarknet.backends.cpu.kernel import offsets
from pydarknet.backends.cpu.machine import LANES, LINE, MR, NR, NV, PREFETCHING_TILES
from pydarknet.backends.cpu.vector import (
    I1,
    I32,
    VECTOR,
    broadcast,
    call,
    fetch,
    prefetch,
    read,
    write,
    write_some,
)
from pydarknet.jit import Floats, Ints, compile_for_c, scalar

I64, FLOATS, INTS = ir.IntType(64), ir.FloatType().as_pointer(), I32.as_pointer()
OPERANDS = I64, FLOATS, INTS, INTS, INTS, FLOATS, I64, I64, I64
VARIANT = ir.FunctionType(
    ir.VoidType(), [*OPERANDS, FLOATS, FLOATS, I1, ir.DoubleType(), FLOATS, I1, I1, FLOATS]
)


class OffsetTables(NamedTuple):
    """How a product addresses its operands."""

    rows: Ints
    steps: Ints
    places: Ints
    lanewise: int
    b_step: int
    variants: int  # the address of the table of register tiles

    @classmethod
    def of(cls, rows: Any, steps: Any, places: Any, lanewise: int = 0, b_step: int = NR) -> "OffsetTables":
        return cls(offsets(rows), offsets(steps), offsets(places), lanewise, b_step, _variants().ctypes())


class Sums(NamedTuple):
    out: Floats
    biases: Floats
    has_biases: bool
    slope: float  # 1 changes nothing
    addend: Floats
    adds_first: bool  # before the slope
    adds_last: bool
    ahead: Floats  # with PREFETCHING_TILES, as many floats as b has are prefetched from here


@scalar
def prefetch_part(start: Floats, part: int, floats: int) -> Floats:
    """Prefetch one of some equal parts, or leave that to the product that gets the result as `ahead`."""
    if not PREFETCHING_TILES:
        for line in range(0, floats, LINE):
            prefetch(start + (part * floats + line))
    return start + part * floats


@scalar
def multiply_packed(
    c: Floats,
    a: Floats,
    tables: OffsetTables,
    b: Floats,
    height: int,
    width: int,
    depth: int,
    add: bool,
    ahead: Floats,
) -> None:
    """Overwrite c, which is (height, NR), or `add` to it. Whole vectors are written."""
    multiply(
        Sums(c, c, False, 1.0, c, False, add, ahead),
        a,
        tables,
        b,
        height,
        (width + LANES - 1) & -LANES,
        depth,
    )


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
        where = tables.rows + r, tables.steps, tables.places + r
        tail = width - (vectors - 1) * LANES
        _call_variant(tables.variants, variant, (tiles, a, *where, b, tables.b_step, depth, tail), sums)
        r += tiles * rows


@intrinsic
def _call_variant(typing: Any, table: Any, variant: Any, operands: Any, sums: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        functions = builder.inttoptr(values[0], VARIANT.as_pointer().as_pointer())
        arguments = [value for group in values[2:] for value in cgutils.unpack_tuple(builder, group)]
        builder.call(builder.load(builder.gep(functions, [values[1]])), arguments)

    return types.void(types.int64, types.int64, operands, sums), emit


@cache
def _variants() -> Any:
    """Compiled once for all kernels. Calling it gives the table's address."""
    return compile_for_c(_table_of_variants, types.int64(), vector.__source__)


def _table_of_variants() -> int:
    return _emit_variants()


@intrinsic
def _emit_variants(typing: Any) -> Any:
    """Each variant is a function of its own, with all the registers to itself."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        functions = []
        for shape in product((0, 1), range(1, NV + 1), range(1, MR + 1)):
            function = ir.Function(builder.module, VARIANT, "tiles_{}_{}_{}".format(*shape))
            function.linkage = "internal"
            _emit_tiles(ir.IRBuilder(function.append_basic_block()), *shape, *function.args)
            functions.append(function)
        return builder.ptrtoint(
            cgutils.global_constant(builder, "tiles", ir.Constant.literal_array(functions)), I64
        )

    return types.int64(), emit


def _emit_tiles(builder: Any, lanewise: int, vectors: int, height: int, *operands: Any) -> None:
    """For each tile, height × vectors sums stay in registers for the whole depth."""
    tiles, a, rows, steps, places, b, b_step, depth, tail = operands[:9]
    out, biases, has_biases, slope, addend, adds_first, adds_last, ahead = operands[9:]
    cells = {key: cgutils.alloca_once(builder, VECTOR) for key in product(range(height), range(vectors))}

    def at(pointer: Any, offset: Any) -> Any:
        return builder.gep(pointer, [I64(offset) if isinstance(offset, int) else offset])

    def look_up(table: Any, index: Any) -> Any:
        return builder.sext(builder.load(at(table, index)), I64)

    def add_if(condition: Any, starts: list[Any]) -> None:
        with builder.if_then(condition):
            for (r, v), cell in cells.items():
                term = read(builder, at(at(addend, starts[r]), v * LANES))
                builder.store(builder.fadd(builder.load(cell), term), cell)

    with _loop(builder, tiles) as tile:
        numbers = [builder.add(builder.mul(tile, I64(height)), I64(r)) for r in range(height)]
        for cell in cells.values():
            builder.store(VECTOR(None), cell)
        with builder.if_then(has_biases):
            for (_, v), cell in cells.items():
                builder.store(read(builder, at(biases, v * LANES)), cell)

        sources = [at(a, look_up(rows, number)) for number in numbers]
        # Prefetch the output, a share of `ahead`, and, if `a` is dense, the rows of three tiles later.
        prefetches = PREFETCHING_TILES and not lanewise and vectors > 1
        if prefetches:
            for r, v in cells:
                fetch(builder, at(at(out, look_up(places, numbers[r])), v * LANES))
        part = builder.select(builder.icmp_signed("<", tile, I64(NR // LINE)), tile, I64(0))
        later_b = at(ahead, builder.mul(part, builder.mul(depth, I64(LINE))))
        later_a = at(sources[0], builder.mul(depth, I64(3 * MR)))
        with _loop(builder, depth) as k:
            if prefetches:
                fetch(builder, at(later_a, builder.mul(k, I64(height))))
                fetch(builder, at(later_b, builder.mul(k, I64(LINE))))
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

        starts = [look_up(places, number) for number in numbers]
        add_if(adds_first, starts)
        with builder.if_then(builder.fcmp_ordered("!=", slope, slope.type(1))):
            slopes = broadcast(builder, builder.fptrunc(slope, ir.FloatType()))
            for cell in cells.values():
                total = builder.load(cell)
                scaled = builder.fmul(total, slopes)
                builder.store(builder.select(builder.fcmp_ordered(">", scaled, total), scaled, total), cell)

        add_if(adds_last, starts)

        targets = [at(out, start) for start in starts]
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

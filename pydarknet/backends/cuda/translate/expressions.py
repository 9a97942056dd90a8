"""Python expressions as C++. The helpers that they call are in kernels/scalar.cuh."""

import ast
import builtins
import inspect
import textwrap
from collections.abc import Callable, Sequence
from functools import cache, reduce
from importlib.util import decode_source
from types import FunctionType
from typing import Any

import numpy as np

from pydarknet import jit
from pydarknet.backends.cuda.translate.source import Source
from pydarknet.backends.cuda.translate.values import (
    BOOL,
    FLOAT,
    FLOATS,
    INT,
    ITEMS,
    NUMBERS,
    Record,
    Type,
    Value,
    common_type,
    literal,
)
from pydarknet.compile_errors import PLAIN_PYTHON
from pydarknet.errors import DarknetError

MATHS: dict[Any, str] = {
    jit.exp: "expf",
    jit.log: "logf",
    jit.sqrt: "sqrtf",
    jit.floor: "floorf",
    jit.atan: "atanf",
    np.rint: "rintf",
}
CASTS: dict[Any, str] = {bool: BOOL, int: INT, float: FLOAT, jit.float32: FLOAT}
ARITHMETIC = {
    ast.Add: "({} + {})",
    ast.Sub: "({} - {})",
    ast.Mult: "({} * {})",
    ast.Div: "({} / {})",
    ast.FloorDiv: "floor_divide({}, {})",
    ast.Mod: "modulo({}, {})",
}
BITWISE = {ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^", ast.LShift: "<<", ast.RShift: ">>"}
COMPARISONS = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
COMPARISONS |= {ast.Is: "==", ast.IsNot: "!="}  # for `array is None`

LOCAL = object()  # what `constant` returns for anything that is known only as the code runs


class TranslationError(DarknetError):
    """A `@scalar` function uses Python that a GPU cannot run. That is no fault of the GPU's."""


@cache
def syntax(function: Callable[..., Any]) -> ast.FunctionDef:
    if source := function.__globals__.get("__source__"):  # a user's loss, whose file may have changed since
        first = function.__code__.co_firstlineno
        lines = inspect.getblock(decode_source(source).splitlines(keepends=True)[first - 1 :])
    else:
        lines, first = inspect.getsourcelines(function)
    tree = ast.increment_lineno(ast.parse(textwrap.dedent("".join(lines))), first - 1).body[0]
    assert isinstance(tree, ast.FunctionDef)
    return tree


class Expressions:
    """The expressions of one function. Its variable x is the C++ variable v_x."""

    def __init__(self, unit: Source, function: Callable[..., Any]) -> None:
        self.unit, self.function = unit, function
        self.types: dict[str, Type] = {}
        self.readable: set[str] = set()

    def error(self, node: ast.AST, problem: str = "is not translated for GPUs") -> TranslationError:
        place = f"{self.function.__code__.co_filename}:{getattr(node, 'lineno', '')}"
        code = ast.unparse(node).splitlines()[0]
        return TranslationError(f"{place}: `{code}` {problem} (see docs/gpu.md); {PLAIN_PYTHON}")

    def constant(self, node: ast.expr) -> Any:
        """The object that a literal, a global name or an attribute of one stands for."""
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Name) and node.id not in self.function.__code__.co_varnames:
            return self.function.__globals__.get(node.id, getattr(builtins, node.id, LOCAL))
        if isinstance(node, ast.Attribute) and (owner := self.constant(node.value)) is not LOCAL:
            return getattr(owner, node.attr, LOCAL)
        return LOCAL

    def value(self, node: ast.expr) -> Value:
        if (known := self.constant(node)) is not LOCAL:
            return self._known(node, known)
        match node:
            case ast.Name(name) if name in self.readable:
                return Value(f"v_{name}", self.types[name])
            case ast.Name():
                raise self.error(node, "has no value here, or one that another turn of a prange gave it")
            case ast.Attribute(owner, name):
                record = self.value(owner)
                names = getattr(record.type.kind, "_fields", ()) if isinstance(record.type, Record) else ()
                if name in names:
                    return self.fields(node, record)[names.index(name)]
            case ast.Subscript(owner, index):
                return self._item(node, self.value(owner), index)
            case ast.Tuple(items):
                return self.unit.record(tuple, [self.value(item) for item in items])
            case ast.BinOp(left, operator, right):
                return self.binary(node, operator, self.number(left), self.number(right))
            case ast.UnaryOp(ast.Not(), operand):
                return Value(f"(!{self.condition(operand)})", BOOL)
            case ast.UnaryOp(ast.USub(), operand):
                x = self.number(operand)
                return self.binary(node, ast.Mult(), literal(-1), x)
            case ast.UnaryOp(ast.Invert(), operand) if (x := self.number(operand)).type == INT:
                return Value(f"(~{x.code})", INT)
            case ast.BoolOp(_, operands) if all(self.value(x).type == BOOL for x in operands):
                return Value(self.condition(node), BOOL)
            case ast.Compare(left, operators, rest):
                return self._compare(node, self.value(left), operators, rest)
            case ast.IfExp(test, yes, no):
                return self._choose(node, self.condition(test), self.value(yes), self.value(no))
            case ast.Call():
                return self.call(node)
        raise self.error(node)

    def number(self, node: ast.expr) -> Value:
        value = self.value(node)
        if value.type not in NUMBERS:
            raise self.error(node, "is not a number")
        return value

    def integer(self, node: ast.expr) -> str:
        value = self.value(node)
        if value.type not in (BOOL, INT):
            raise self.error(node, "is not an integer")
        return value.code

    def condition(self, node: ast.expr) -> str:
        if isinstance(node, ast.BoolOp):
            joint = " && " if isinstance(node.op, ast.And) else " || "
            return f"({joint.join(map(self.condition, node.values))})"
        return self.unit.cast(self.number(node), BOOL)

    def fields(self, node: ast.AST, record: Value) -> list[Value]:
        if not isinstance(record.type, Record):
            raise self.error(node, "needs a tuple")
        return [Value(f"{record.code}.f{i}", kind) for i, kind in enumerate(record.type.fields)]

    def common(self, node: ast.AST, *types: Type) -> Type:
        def of_two(a: Type, b: Type) -> Type:
            if (kind := common_type(a, b)) is None:
                raise self.error(node, "mixes values of different kinds")
            return kind

        return reduce(of_two, types)

    def binary(self, node: ast.AST, operator: ast.operator, a: Value, b: Value) -> Value:
        kind, cast = (
            self.common(node, a.type, b.type, FLOAT if isinstance(operator, ast.Div) else INT),
            self.unit.cast,
        )
        if type(operator) in ARITHMETIC:
            return Value(ARITHMETIC[type(operator)].format(cast(a, kind), cast(b, kind)), kind)
        if isinstance(operator, ast.Pow):
            return Value(f"power({cast(a, kind)}, {cast(b, self.common(node, b.type, INT))})", kind)
        if type(operator) not in BITWISE or kind != INT:
            raise self.error(node)
        if a.type == b.type == BOOL and not isinstance(operator, ast.LShift):
            kind = BOOL
        return Value(f"({kind})({cast(a, INT)} {BITWISE[type(operator)]} {b.code})", kind)

    def pick(self, node: ast.AST, record: Value, index: str) -> Value:
        """A tuple's item, by an index that is not a constant."""

        def among(named: Value) -> Value:
            *others, chosen = self.fields(node, named)
            for position, item in enumerate(others):
                chosen = self._choose(node, f"{index} == {position}", item, chosen)
            return chosen

        return self.unit.once(record, among)

    def call(self, node: ast.Call, together: bool = False) -> Value:
        """With `together`, all the threads of a block make the call, and share out its `prange` loops."""
        callee = self.constant(node.func)
        if not callable(callee):
            raise self.error(node)
        if callee in MATHS and len(node.args) == 1:
            return Value(f"{MATHS[callee]}({self.unit.cast(self.number(node.args[0]), FLOAT)})", FLOAT)
        if callee in CASTS and len(node.args) == 1:
            return Value(self.unit.cast(self.number(node.args[0]), CASTS[callee]), CASTS[callee])
        if callee is jit.where:
            return self.value(ast.copy_location(ast.IfExp(*node.args), node))
        if callee is abs:
            x = self.number(node.args[0])
            return Value(f"absolute({x.code})", x.type)
        if callee in (min, max) and len(node.args) > 1 and not node.keywords:
            numbers = [self.number(argument) for argument in node.args]
            kind, name = (
                self.common(node, *(x.type for x in numbers)),
                "lesser" if callee is min else "greater",
            )
            return Value(reduce(lambda a, b: f"{name}<{kind}>({a}, {b})", (x.code for x in numbers)), kind)
        if isinstance(callee, type) and hasattr(callee, "_fields"):
            return self.unit.record(callee, self._arguments(node, callee))
        if isinstance(callee, FunctionType):
            return self.unit.call(callee, self._arguments(node, callee), together)
        raise self.error(node)

    def _arguments(self, node: ast.Call, callee: Callable[..., Any]) -> list[Value]:
        keywords = {str(keyword.arg): self.value(keyword.value) for keyword in node.keywords}
        try:
            bound = inspect.signature(callee).bind(*map(self.value, node.args), **keywords)
        except TypeError as error:
            raise self.error(node, f"does not fit: {error}") from None
        bound.apply_defaults()
        return [x if isinstance(x, Value) else self._known(node, x) for x in bound.arguments.values()]

    def _known(self, node: ast.expr, known: Any) -> Value:
        if isinstance(known, tuple):
            return self.unit.record(type(known), [self._known(node, item) for item in known])
        if known is None:
            return Value("(float*)0", FLOATS)
        try:
            return literal(known)
        except TypeError:
            raise self.error(node, "is a constant, but not a number or a tuple of numbers") from None

    def _item(self, node: ast.expr, owner: Value, index: ast.expr) -> Value:
        if isinstance(index, ast.UnaryOp | ast.Slice):
            raise self.error(node)
        if owner.type in ITEMS:
            kind = ITEMS[str(owner.type)]
            return Value(f"({kind}){owner.code}[{self.integer(index)}]", kind)
        if isinstance(position := self.constant(index), int):
            return self.fields(node, owner)[position]
        return self.pick(node, owner, self.integer(index))

    def _choose(self, node: ast.AST, condition: str, yes: Value, no: Value) -> Value:
        kind = self.common(node, yes.type, no.type)
        return Value(f"({condition} ? {self.unit.cast(yes, kind)} : {self.unit.cast(no, kind)})", kind)

    def _compare(
        self, node: ast.AST, left: Value, operators: Sequence[ast.cmpop], rest: Sequence[ast.expr]
    ) -> Value:
        def chain(right: Value) -> Value:
            first = self._compare_two(node, left, operators[0], right)
            return Value(
                f"({first.code} && {self._compare(node, right, operators[1:], rest[1:]).code})", BOOL
            )

        right = self.value(rest[0])
        return (
            self.unit.once(right, chain) if rest[1:] else self._compare_two(node, left, operators[0], right)
        )

    def _compare_two(self, node: ast.AST, a: Value, operator: ast.cmpop, b: Value) -> Value:
        if isinstance(operator, ast.In | ast.NotIn):

            def is_among(x: Value) -> Value:
                tests = (self._compare_two(node, x, ast.Eq(), item).code for item in self.fields(node, b))
                return Value(f"({'!' * isinstance(operator, ast.NotIn)}({' || '.join(tests)}))", BOOL)

            return self.unit.once(a, is_among)
        symbol = COMPARISONS[type(operator)]
        if isinstance(operator, ast.Is | ast.IsNot) and a.type in ITEMS and b.type in ITEMS:
            return Value(f"((void*){a.code} {symbol} (void*){b.code})", BOOL)
        if a.type not in NUMBERS or b.type not in NUMBERS:
            raise self.error(node, "compares things that are not numbers")
        return Value(f"({a.code} {symbol} {b.code})", BOOL)

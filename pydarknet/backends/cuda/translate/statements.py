"""A Python function's statements as C++: for one thread, or for all the threads of a block together.

Together, the threads share out the turns of each `prange`. Thread 0 alone runs the statements in
between, and then hands the variables that it has set to the others. So all take the same branches.
"""

import ast
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from types import FunctionType
from typing import Any

from pydarknet.backends.cuda.translate.expressions import MATHS, Expressions, syntax
from pydarknet.backends.cuda.translate.source import Source
from pydarknet.backends.cuda.translate.values import INT, ITEMS, NUMBERS, VOID, Type, Value

Lines = list[str]
BARRIER = "__syncthreads();"


class Function(Expressions):
    def __init__(self, unit: Source, function: Callable[..., Any]) -> None:
        super().__init__(unit, function)
        self.tree = syntax(function)
        self.returns: Type | None = None

    def define(self, name: str, arguments: Sequence[Type], together: bool) -> Lines:
        """The C++ function. A variable has the widest type that it is given: repeat until none widens."""
        parameters = [parameter.arg for parameter in self.tree.args.args]
        if len(parameters) != len(arguments):
            raise self.error(self.tree, f"is given {len(arguments)} arguments")
        known = None
        while known != (self.types, self.returns):
            known, self.readable, body = (dict(self.types), self.returns), set(), []
            for position, (parameter, kind) in enumerate(zip(parameters, arguments, strict=True)):
                body += self._set(self.tree, parameter, Value(f"a{position}", kind))
            body += self._block(self.tree.body, together)

        spell, returns = self.unit.spell, self.returns or VOID
        signature = ", ".join(f"{spell(kind)} a{position}" for position, kind in enumerate(arguments))
        variables = [f"{spell(kind)} v_{variable} = {{}};" for variable, kind in self.types.items()]
        return _braced(f"__device__ inline {spell(returns)} {name}({signature})", variables + body)

    def _block(self, statements: Sequence[ast.stmt], together: bool) -> Lines:
        lines = []
        for needs_all, group in groupby(statements, lambda node: together and self._needs_all(node)):
            some = list(group)
            code = [line for node in some for line in self._statement(node, needs_all)]
            lines += _on_thread_0(code, _assigned(some)) if together and not needs_all else code
        return lines

    def _statement(self, node: ast.stmt, together: bool) -> Lines:
        match node:
            case ast.Pass() | ast.Expr(ast.Constant()):
                return []
            case ast.Expr(ast.Call() as call):
                return [f"{self.call(call, together).code};"]
            case ast.Assign(targets, value):
                return self._assign(node, targets, value, together)
            case ast.AnnAssign(target, _, ast.expr() as value):
                return self._assign(node, [target], value, together)
            case ast.AugAssign(target, operator, value):
                old = self._variable(target) if isinstance(target, ast.Name) else self.number(target)
                return self._store(target, self.binary(node, operator, old, self.number(value)))
            case ast.If(test, body, otherwise):
                lines = _braced(f"if ({self._test(test, together)})", self._block(body, together))
                return lines + (_braced("else", self._block(otherwise, together)) if otherwise else [])
            case ast.While(test, body, []):
                return _braced(f"while ({self._test(test, together)})", self._block(body, together))
            case ast.For(orelse=[]):
                return self._for(node, together)
            case ast.Break() | ast.Continue():
                return [f"{ast.unparse(node)};"]
            case ast.Return(None):
                return ["return;"]
            case ast.Return(ast.expr() as value):
                result = self.value(value)
                self.returns = self.common(node, self.returns or result.type, result.type)
                return [f"return {self._agreed(result, self.returns, together)};"]
        raise self.error(node)

    # Assignment

    def _assign(self, node: ast.stmt, targets: Sequence[ast.expr], value: ast.expr, together: bool) -> Lines:
        result = self.call(value, together) if isinstance(value, ast.Call) else self.value(value)
        if result.type == VOID:
            raise self.error(node, "uses the result of a function that returns nothing")
        held = Value(self.unit.new_name("held"), result.type)
        stores = [line for target in targets for line in self._store(target, held)]
        if together:
            stores = _on_thread_0(stores, _assigned(targets))
        return [f"{self.unit.spell(held.type)} {held.code} = {result.code};", *stores]

    def _store(self, target: ast.expr, value: Value) -> Lines:
        match target:
            case ast.Name(name):
                return self._set(target, name, value)
            case ast.Tuple(parts) if len(items := self.fields(target, value)) == len(parts):
                return [
                    line for part, item in zip(parts, items, strict=True) for line in self._store(part, item)
                ]
            case ast.Subscript(owner, index) if (array := self.value(owner)).type in ITEMS:
                self.value(target)  # refuses slices and negative indices
                return [f"{array.code}[{self.integer(index)}] = {value.code};"]
        raise self.error(target, "cannot be assigned this value")

    def _set(self, node: ast.AST, name: str, value: Value) -> Lines:
        if name == "_":
            return []
        self.types[name] = self.common(node, self.types.get(name, value.type), value.type)
        self.readable.add(name)
        return [f"v_{name} = {self.unit.cast(value, self.types[name])};"]

    def _variable(self, node: ast.Name) -> Value:
        if self.types.get(node.id) not in NUMBERS:
            raise self.error(node, "is not a number")
        return Value(f"v_{node.id}", self.types[node.id])

    # Loops

    def _for(self, node: ast.For, together: bool) -> Lines:
        turn = self.unit.new_name("turn")
        if isinstance(node.iter, ast.Call) and self.constant(node.iter.func) is range:
            given = [self.integer(argument) for argument in node.iter.args]
            bounds = ["0", given[0], "1"] if len(given) == 1 else [*given, "1"][:3]
            lines, item = [], Value(turn, INT)
        else:
            items = self.value(node.iter)
            held = Value(f"{turn}_items", items.type)
            bounds = ["0", str(len(self.fields(node, items))), "1"]
            lines = [
                f"{self.unit.spell(held.type)} {held.code} = {self._agreed(items, held.type, together)};"
            ]
            item = self.pick(node, held, turn)

        start, stop, step = (
            bound if bound.isdigit() else self._agreed(Value(bound, INT), INT, together) for bound in bounds
        )
        lines.append(f"long long {turn} = {start}, {turn}_stop = {stop}, {turn}_step = {step};")
        loop = f"for (; {turn}_step > 0 ? {turn} < {turn}_stop : {turn} > {turn}_stop; {turn} += {turn}_step)"
        if together and _is_prange(node):
            return lines + self._shared_loop(node, loop, turn)
        return lines + _braced(loop, self._store(node.target, item) + self._block(node.body, together))

    def _shared_loop(self, node: ast.For, loop: str, turn: str) -> Lines:
        """Thread t takes turns t, t + threads... and keeps its own part of each sum."""
        if any(_leaves_loop(statement, ast.Break) for statement in node.body):
            raise self.error(node, "cannot be left by break or return")
        increments = [child for child in ast.walk(node) if isinstance(child, ast.AugAssign)]
        added_to = {child.target for child in increments if isinstance(child.op, ast.Add | ast.Sub)}
        private = _assigned([node], but=added_to)
        sums = [name for name in _assigned([node]) if name not in private]
        carried = {child.target.id for child in increments if isinstance(child.target, ast.Name)}
        carried -= {*sums, *_assigned([node], but={child.target for child in increments})}
        read = {child.id for child in ast.walk(node) if isinstance(child, ast.Name) and child not in added_to}
        if carried or read & set(sums):
            raise self.error(node, "may only add to a number from outside it, and never read that number")

        self.readable -= set(private)
        body = self._store(node.target, Value(turn, INT)) + self._block(node.body, False)
        self.readable -= set(private)
        return [
            *(f"if (threadIdx.x != 0) v_{name} = 0;" for name in sums),
            f"{turn} += threadIdx.x * {turn}_step, {turn}_step *= blockDim.x;",
            BARRIER,
            *_braced(loop, body),
            BARRIER,
            *(f"v_{name} = block_sum(v_{name});" for name in sums),
        ]

    # Together

    def _needs_all(self, node: ast.stmt) -> bool:
        return self._has_prange(node) or _leaves_loop(node, ast.Break, ast.Continue)

    def _has_prange(self, tree: ast.AST) -> bool:
        """In these statements, or in a function that one of them calls as `f(...)` or `x = f(...)`."""
        for node in ast.walk(tree):
            if isinstance(node, ast.For) and _is_prange(node):
                return True
            if isinstance(node, ast.Expr | ast.Assign) and isinstance(node.value, ast.Call):
                callee = self.constant(node.value.func)
                if isinstance(callee, FunctionType) and callee not in MATHS and callee is not self.function:
                    inner = Function(self.unit, callee)
                    if inner._has_prange(inner.tree):
                        return True
        return False

    def _test(self, node: ast.expr, together: bool) -> str:
        return f"share(threadIdx.x == 0 && {self.condition(node)})" if together else self.condition(node)

    def _agreed(self, value: Value, kind: Type, together: bool) -> str:
        """Together, thread 0 alone works the value out."""
        code = self.unit.cast(value, kind)
        return f"share(threadIdx.x == 0 ? {code} : nothing<{self.unit.spell(kind)}>())" if together else code


def _braced(head: str, body: Lines) -> Lines:
    return [f"{head} {{", *(f"    {line}" for line in body), "}"]


def _on_thread_0(lines: Lines, variables: Iterable[str]) -> Lines:
    if not lines:
        return []
    handed = (f"v_{name} = share(v_{name});" for name in variables)
    return [BARRIER, *_braced("if (threadIdx.x == 0)", lines), BARRIER, *handed]


def _is_prange(node: ast.For) -> bool:
    """By name, since in Python it is `range` itself."""
    return isinstance(node.iter, ast.Call) and ast.unparse(node.iter.func).split(".")[-1] == "prange"


def _assigned(trees: Sequence[ast.AST], but: Iterable[ast.AST] = ()) -> list[str]:
    nodes = {node for tree in trees for node in ast.walk(tree)}.difference(but)
    names = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    return sorted(names - {"_"})


def _leaves_loop(node: ast.AST, *jumps: type) -> bool:
    """Whether the statement has a return, or one of these jumps outside any loop of its own."""
    if isinstance(node, (ast.Return, *jumps)):
        return True
    inner = () if isinstance(node, ast.For | ast.While) else jumps
    return any(_leaves_loop(child, *inner) for child in ast.iter_child_nodes(node))

"""One C++ source: the structs and functions that translation has needed so far, callees first."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

from pydarknet.backends.cuda.translate.statements import Function
from pydarknet.backends.cuda.translate.values import FLOAT, INT, VOID, Record, Type, Value


class Unit:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._structs: dict[Record, str] = {}
        self._functions: dict[tuple[Any, ...], Value | None] = {}  # its name and what it returns
        self._numbers = count()

    @property
    def source(self) -> str:
        return "".join(f"{line}\n" for line in self.lines)

    def add_function(self, name: str, function: Callable[..., Any], *arguments: Type) -> None:
        """Let the C++ that follows call `function` by this name."""
        self.lines.append(f"#define {name} {self._function(function, arguments, False).code}")

    def add_kernel(self, name: str, function: Callable[..., Any], arguments: Sequence[Type]) -> None:
        """A kernel whose block i calls function(i, *arguments). It takes the arguments' `leaves`."""
        parameters: list[str] = []

        def gather(kind: Type) -> Value:
            if isinstance(kind, Record):
                return self.record(kind.kind, [gather(field) for field in kind.fields])
            parameters.append(f"{kind} a{len(parameters)}")
            return Value(f"a{len(parameters) - 1}", kind)

        call = self.call(function, [Value("blockIdx.x", INT), *map(gather, arguments)], True)
        self.lines.append(f"KERNEL {name}({', '.join(parameters)}) {{ {call.code}; }}")

    # For the functions being translated

    def new_name(self, stem: str) -> str:
        return f"{stem}_{next(self._numbers)}"

    def spell(self, kind: Type) -> str:
        if not isinstance(kind, Record):
            return kind
        if kind not in self._structs:
            members = " ".join(f"{self.spell(field)} f{i};" for i, field in enumerate(kind.fields))
            self._structs[kind] = self.new_name(kind.kind.__name__)
            self.lines.append(f"struct {self._structs[kind]} {{ {members} }};")
        return self._structs[kind]

    def call(self, function: Callable[..., Any], arguments: Sequence[Value], together: bool) -> Value:
        name, returns = self._function(function, tuple(x.type for x in arguments), together)
        return Value(f"{name}({', '.join(x.code for x in arguments)})", returns)

    def record(self, kind: type, items: Sequence[Value]) -> Value:
        """An integer in a field that is annotated `float` becomes one."""
        hints = list(getattr(kind, "__annotations__", {}).values()) or [None] * len(items)
        fields = [
            FLOAT if hint is float and x.type == INT else x.type for hint, x in zip(hints, items, strict=True)
        ]
        record = Record(kind, tuple(fields))
        return Value(f"{self.spell(record)}{{{', '.join(map(self.cast, items, fields))}}}", record)

    def cast(self, value: Value, kind: Type) -> str:
        if value.type == kind:
            return value.code
        if not isinstance(kind, Record):
            return f"({kind}){value.code}"

        def by_field(named: Value) -> Value:
            assert isinstance(named.type, Record)
            items = (Value(f"{named.code}.f{i}", field) for i, field in enumerate(named.type.fields))
            return Value(f"{self.spell(kind)}{{{', '.join(map(self.cast, items, kind.fields))}}}", kind)

        return self.once(value, by_field).code

    def once(self, value: Value, use: Callable[[Value], Value]) -> Value:
        """use(value), with the value worked out only once however often `use` names it."""
        if value.code.isidentifier():
            return use(value)
        name = self.new_name("once")
        result = use(Value(name, value.type))
        return Value(
            f"([&]({self.spell(value.type)} {name}) {{ return {result.code}; }}({value.code}))", result.type
        )

    def _function(self, function: Callable[..., Any], arguments: tuple[Type, ...], together: bool) -> Value:
        key = function, arguments, together
        if key not in self._functions:
            self._functions[key] = None
            name, translated = self.new_name(function.__name__), Function(self, function)
            definition = translated.define(name, arguments, together)
            self.lines += definition
            self._functions[key] = Value(name, translated.returns or VOID)
        if (done := self._functions[key]) is None:
            translated = Function(self, function)
            raise translated.error(translated.tree, "calls itself")
        return done

"""One C++ source: the structs and functions that translation has needed so far, callees first."""

from collections.abc import Callable, Sequence
from typing import Any

from pydarknet.backends.cuda.translate.source import Source
from pydarknet.backends.cuda.translate.statements import Function
from pydarknet.backends.cuda.translate.values import INT, VOID, Record, Type, Value


class Unit(Source):
    def __init__(self) -> None:
        super().__init__()
        self._functions: dict[tuple[Any, ...], Value | None] = {}  # its name and what it returns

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

    def call(self, function: Callable[..., Any], arguments: Sequence[Value], together: bool) -> Value:
        name, returns = self._function(function, tuple(x.type for x in arguments), together)
        return Value(f"{name}({', '.join(x.code for x in arguments)})", returns)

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

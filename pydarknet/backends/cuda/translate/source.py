"""C++ source as it grows: its lines, names and structs, and conversions between types."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

from pydarknet.backends.cuda.translate.values import FLOAT, INT, Record, Type, Value


class Source:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._structs: dict[Record, str] = {}
        self._numbers = count()

    def call(self, function: Callable[..., Any], arguments: Sequence[Value], together: bool) -> Value:
        raise NotImplementedError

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

"""Random numbers that are a pure function of a key and a position, and so equal on every backend."""

from typing import Any

from pydarknet.jit import scalar


@scalar
def mix(x: Any) -> Any:
    """Scramble 32 bits. Every product fits a signed 64-bit integer."""
    x = x & 0xFFFFFFFF
    x = ((x ^ (x >> 16)) * 0x21F0AAAD) & 0xFFFFFFFF
    x = ((x ^ (x >> 15)) * 0x735A2D97) & 0xFFFFFFFF
    return x ^ (x >> 15)


@scalar
def is_dropped(key: Any, layer: int, element: Any, probability: float) -> Any:
    """Whether dropout zeroes an element (counted channels-last) of the image that has this key."""
    return mix(mix(key + layer) ^ mix(element)) < int(probability * 4294967296.0)

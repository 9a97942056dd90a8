"""One pass of each of Winograd's transforms. A tile takes two: columns, then rows.

The points are 0, ±P, ±Q and ∞. With PQ = 1 they round less than the usual ±1, ±2.
"""

import math
from typing import Any

from pydarknet.backends.cpu.vector import Vector, load, plus_minus, prefetch, store
from pydarknet.jit import Floats, scalar

P, Q = math.sqrt(0.5), math.sqrt(2)
PP, QQ = P * P, Q * Q
KP, KQ = 1 / (2 * PP * (PP - QQ)), 1 / (2 * QQ * (QQ - PP))  # usually in G; in A they are applied less often


@scalar
def apply_bt(d0: Vector, d1: Vector, d2: Vector, d3: Vector, d4: Vector, d5: Vector) -> Any:
    even_p, odd_p, even_q, odd_q = d4 - QQ * d2, d3 - QQ * d1, d4 - PP * d2, d3 - PP * d1
    first, last = d0 + d4 - (PP + QQ) * d2, d1 + d5 - (PP + QQ) * d3
    p, q = plus_minus(even_p, P, odd_p), plus_minus(even_q, Q, odd_q)
    return first, p[0], p[1], q[0], q[1], last


@scalar
def trim(d: Any, outputs: int) -> Any:
    """For fewer than 3 outputs the last inputs do not matter. Choose them so that planes vanish."""
    if outputs > 2:
        return d
    d3 = PP * d[1] if outputs == 1 else d[3]
    return d[0], d[1], d[2], d3, PP * d[2] + Q * (d3 - PP * d[1]), d[5]


@scalar
def apply_g(g0: Vector, g1: Vector, g2: Vector) -> Any:
    p, q = plus_minus(g0 + PP * g2, P, g1), plus_minus(g0 + QQ * g2, Q, g1)
    return g0, p[0], p[1], q[0], q[1], g2


@scalar
def apply_gt(u0: Vector, u1: Vector, u2: Vector, u3: Vector, u4: Vector, u5: Vector) -> Any:
    even_p, even_q = u1 + u2, u3 + u4
    return u0 + even_p + even_q, P * (u1 - u2) + Q * (u3 - u4), u5 + PP * even_p + QQ * even_q


@scalar
def apply_at(m0: Vector, m1: Vector, m2: Vector, m3: Vector, m4: Vector, m5: Vector) -> Any:
    even_p, odd_p, even_q, odd_q = m1 + m2, m1 - m2, m3 + m4, m3 - m4
    return (
        m0 + KP * even_p + KQ * even_q,
        KP * P * odd_p + KQ * Q * odd_q,
        KP * PP * even_p + KQ * QQ * even_q,
        m5 + KP * P * PP * odd_p + KQ * Q * QQ * odd_q,
    )


@scalar
def apply_a(y0: Vector, y1: Vector, y2: Vector, y3: Vector) -> Any:
    even_p, odd_p, even_q, odd_q = KP * (y0 + PP * y2), y1 + PP * y3, KQ * (y0 + QQ * y2), y1 + QQ * y3
    return (
        y0,
        even_p + KP * P * odd_p,
        even_p - KP * P * odd_p,
        even_q + KQ * Q * odd_q,
        even_q - KQ * Q * odd_q,
        y3,
    )


@scalar
def load_six(at: Floats, step: int) -> Any:
    first = load(at), load(at + step), load(at + 2 * step)
    return first[0], first[1], first[2], load(at + 3 * step), load(at + 4 * step), load(at + 5 * step)


@scalar
def store_all(at: Floats, step: int, vectors: Any) -> None:
    for i in range(len(vectors)):
        store(at + i * step, vectors[i])


@scalar
def prefetch_all(at: Floats, step: int, count: int) -> None:
    for i in range(count):
        prefetch(at + i * step)

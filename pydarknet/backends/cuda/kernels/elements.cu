// Element by element. An input may be `out` itself.
// IS_DROPPED is translated from noise.py.

KERNEL copy(Shape shape, View x, View out) {
    FIND_PLACE(shape);
    out.store(at, x.load(at));
}

KERNEL clear(Shape shape, View out) {
    FIND_PLACE(shape);
    out.store(at, Pack{});
}

KERNEL combine(Shape shape, float alpha, View x, float beta, View residual, View out) {
    FIND_PLACE(shape);
    Pack value = x.load(at);
    EACH_LANE value.lane[i] *= alpha;
    if (residual.data) {
        Pack more = residual.load(at);
        EACH_LANE value.lane[i] += beta * more.lane[i];
    }
    out.store(at, value);
}

KERNEL multiply(Shape shape, View x, View factor, View residual, View out) {
    FIND_PLACE(shape);
    Pack value = x.load(at), by = factor.load(at);
    EACH_LANE value.lane[i] *= by.lane[i];
    finish(value, residual, out, at);
}

// The probability is a double so that its threshold, and so the mask, is the CPU's to the last bit.
KERNEL dropout(Shape shape, double probability, const int* keys, int layer, View x, View out) {
    FIND_PLACE(shape);
    long long element = ((long long)at.y * shape.w + at.x) * shape.c + at.c;
    float kept = 1 - probability;
    Pack value = x.load(at);
    EACH_LANE value.lane[i] = IS_DROPPED(keys[at.n], layer, element + i, probability) ? 0 : value.lane[i] / kept;
    out.store(at, value);
}

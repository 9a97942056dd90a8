// Element by element. An input may be `out` itself.
// ACTIVATE, ACTIVATE_BACKWARD and IS_DROPPED are translated from activations.py and noise.py.

KERNEL copy(Shape shape, View x, View out) {
    FIND_PLACE(shape);
    out.store(at, x.load(at));
}

KERNEL clear(Shape shape, View out) {
    FIND_PLACE(shape);
    out.store(at, Pack{});
}

KERNEL combine(Shape shape, float alpha, View x, float beta, View addend, View out) {
    FIND_PLACE(shape);
    Pack value = x.load(at);
    EACH_LANE value.lane[i] *= alpha;
    if (addend.data) {
        Pack more = addend.load(at);
        EACH_LANE value.lane[i] += beta * more.lane[i];
    }
    out.store(at, value);
}

KERNEL multiply(Shape shape, View x, View factor, View addend, View out) {
    FIND_PLACE(shape);
    Pack value = x.load(at), by = factor.load(at);
    EACH_LANE value.lane[i] *= by.lane[i];
    finish(value, addend, out, at);
}

// out = activation(gain * x + shift) + addend: batch norm, the activation and a shortcut in one pass.
// gain and shift are (subdivision, C), and either may be None. A subdivision has `images` images.
KERNEL activate(Shape shape, int activation, int images, View x, View gain, View shift, View addend, View out) {
    FIND_PLACE(shape);
    Place channel = {0, 0, at.n / images, at.c};
    Pack value = x.load(at), by = {}, plus = {};
    if (gain.data) by = gain[channel];
    if (shift.data) plus = shift[channel];
    EACH_LANE value.lane[i] = ACTIVATE(activation, fmaf(value.lane[i], gain.data ? by.lane[i] : 1, plus.lane[i]));
    finish(value, addend, out, at);
}

KERNEL activate_backward(Shape shape, int activation, View x, View delta, View out) {
    FIND_PLACE(shape);
    Pack input = x.load(at), value = delta.load(at);
    EACH_LANE value.lane[i] = ACTIVATE_BACKWARD(activation, input.lane[i], value.lane[i]);
    out.store(at, value);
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

// Sweeps that apply an activation or its derivative. An input may be `out` itself.
//
// This file is built once for each ACTIVATION in use, so that no pixel has to choose one. ACTIVATE and
// ACTIVATE_BACKWARD are translated from activations.py. A subdivision has `images` images.

// out = activation(gain * x + shift) + residual: batch norm, the activation and a shortcut in one pass.
// gain and shift are (subdivision, C), and either may be None.
KERNEL activate(Shape shape, int images, View x, View gain, View shift, View residual, View out) {
    if (own_channel() >= shape.c) return;
    Place channel = {0, 0, blockIdx.x / images, own_channel()};
    Pack by, plus = {};
    EACH_LANE by.lane[i] = 1;
    if (gain.data) by = gain[channel];
    if (shift.data) plus = shift[channel];
    auto read = [&](Place at) { return Two{x.load(at), residual.data ? residual.load(at) : Pack{}}; };
    sweep(shape, read, [&](Place at, Two given) {
        auto [value, more] = given;
        EACH_LANE value.lane[i] = ACTIVATE(ACTIVATION, fmaf(value.lane[i], by.lane[i], plus.lane[i])) + more.lane[i];
        out.store(at, value);
    });
}

KERNEL activate_backward(Shape shape, View x, View delta, View out) {
    if (own_channel() >= shape.c) return;
    auto read = [&](Place at) { return Two{x.load(at), delta.load(at)}; };
    sweep(shape, read, [&](Place at, Two given) {
        auto [input, value] = given;
        EACH_LANE value.lane[i] = ACTIVATE_BACKWARD(ACTIVATION, input.lane[i], value.lane[i]);
        out.store(at, value);
    });
}

// Back through batch norm. The activation's input is worked out again, by the same fmaf as in `activate`.
// use(at, the delta from before the activation, x - mean) for each of this thread's pixels.
template <class Use> __device__ inline void sweep_inside(Shape shape, int images, View x, View terms, View delta, Use use) {
    unsigned s = blockIdx.x / images, c = own_channel();
    Pack mean = terms[row_of(s, MEAN, c)], gain = terms[row_of(s, GAIN, c)], shift = terms[row_of(s, SHIFT, c)];
    auto read = [&](Place at) { return Two{x.load(at), delta.load(at)}; };
    sweep(shape, read, [&](Place at, Two given) {
        auto [value, inner] = given;
        EACH_LANE {
            float input = fmaf(value.lane[i], gain.lane[i], shift.lane[i]);
            inner.lane[i] = ACTIVATE_BACKWARD(ACTIVATION, input, inner.lane[i]);
            value.lane[i] -= mean.lane[i];
        }
        use(at, inner, value);
    });
}

KERNEL sum_deltas(Shape shape, int images, View x, View terms, View delta, double* sums) {
    Pack total = {}, moment = {};
    if (own_channel() < shape.c)
        sweep_inside(shape, images, x, terms, delta, [&](Place, Pack inner, Pack centred) {
            EACH_LANE {
                total.lane[i] += inner.lane[i];
                moment.lane[i] += inner.lane[i] * centred.lane[i];
            }
        });
    add_to_sums(shape, blockIdx.x / images, {total, moment}, sums);
}

KERNEL batch_norm_backward(Shape shape, int images, View x, View terms, View factors, View delta, View out) {
    unsigned s = blockIdx.x / images, c = own_channel();
    if (c >= shape.c) return;
    Pack by_delta = factors[row_of(s, BY_DELTA, c)], offset = factors[row_of(s, OFFSET, c)];
    Pack by_input = factors[row_of(s, BY_INPUT, c)];
    sweep_inside(shape, images, x, terms, delta, [&](Place at, Pack inner, Pack centred) {
        EACH_LANE inner.lane[i] = by_delta.lane[i] * (inner.lane[i] - offset.lane[i] - centred.lane[i] * by_input.lane[i]);
        out.store(at, inner);
    });
}

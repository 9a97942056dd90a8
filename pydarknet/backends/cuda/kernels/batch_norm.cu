// Sums over each channel, and batch norm, in which every subdivision has its own statistics.
//
// Each direction takes three steps: a sum_* sweep adds into `sums`, a small kernel turns those into
// terms for each channel, and a sweep applies them. The sweeps with an activation are in activations.cu.
// A subdivision has `images` images.

struct Norm { float inside, outside, unbiased, backward_inside; };

__device__ inline float deviation(Norm norm, float variance) { return sqrtf(variance + norm.inside) + norm.outside; }

KERNEL sum_values(Shape shape, int images, View x, double* sums) {
    Pack total = {};
    if (own_channel() < shape.c)
        sweep(shape, [&](Place at) { return x.load(at); }, [&](Place, Pack value) {
            EACH_LANE total.lane[i] += value.lane[i];
        });
    add_to_sums(shape, blockIdx.x / images, {total, {}}, sums);
}

// out = scale * the first of the sums + residual. `shape` is (subdivision, 1, 1, C).
KERNEL scale_sums(Shape shape, float scale, const double* sums, View residual, View out) {
    FIND_PLACE(shape);
    Pack value;
    EACH_LANE value.lane[i] = scale * sums[at.n * 2 * shape.c + at.c + i];
    finish(value, residual, out, at);
}

// Values are measured from the subdivision's first pixel, so that a large mean does not swamp the variance.
KERNEL sum_moments(Shape shape, int images, View x, double* sums) {
    unsigned s = blockIdx.x / images;
    Pack total = {}, squares = {};
    if (own_channel() < shape.c) {
        Pack origin = x.load(Place{s * images, 0, 0, own_channel()});
        sweep(shape, [&](Place at) { return x.load(at); }, [&](Place, Pack value) {
            EACH_LANE {
                float distance = value.lane[i] - origin.lane[i];
                total.lane[i] += distance;
                squares.lane[i] += distance * distance;
            }
        });
    }
    add_to_sums(shape, s, {total, squares}, sums);
}

// `shape` is (1, 1, 1, C). A subdivision has `count` values in each channel.
KERNEL batch_norm_terms(Shape shape, Norm norm, int subdivisions, int images, int count, View x, const double* sums,
                        View scales, View biases, const float* rolling_weights, View rolling_sums, View terms) {
    FIND_PLACE(shape);
    double divisor = greater(count - (double)norm.unbiased, 1.0);
    for (unsigned s = 0; s < subdivisions; ++s) EACH_LANE {
        double total = sums[s * 2 * shape.c + at.c + i], squares = sums[(s * 2 + 1) * shape.c + at.c + i];
        float mean = x.load(Place{s * images, 0, 0, at.c}).lane[i] + total / count;
        float variance = greater(squares - total * total / count, 0.0) / divisor;
        float gain = scales[at].lane[i] / deviation(norm, variance);
        terms[row_of(s, MEAN, at.c)].lane[i] = mean;
        terms[row_of(s, VARIANCE, at.c)].lane[i] = variance;
        terms[row_of(s, GAIN, at.c)].lane[i] = gain;
        terms[row_of(s, SHIFT, at.c)].lane[i] = biases[at].lane[i] - mean * gain;
        if (rolling_sums.data) {
            rolling_sums[row_of(0, MEAN, at.c)].lane[i] += rolling_weights[s] * mean;
            rolling_sums[row_of(0, VARIANCE, at.c)].lane[i] += rolling_weights[s] * variance;
        }
    }
}

KERNEL fold_batch_norm(Shape shape, Norm norm, View mean, View variance, View scales, View biases, View gain,
                       View shift) {
    FIND_PLACE(shape);
    EACH_LANE {
        float factor = scales[at].lane[i] / deviation(norm, variance[at].lane[i]);
        gain[at].lane[i] = factor;
        shift[at].lane[i] = biases[at].lane[i] - mean[at].lane[i] * factor;
    }
}

// Adds to both gradients, and fills `factors`, which is (subdivision, 3, C). `shape` is (1, 1, 1, C).
KERNEL batch_norm_factors(Shape shape, Norm norm, int subdivisions, int count, const double* sums, View terms,
                          View scales, View scale_gradient, View bias_gradient, View factors) {
    FIND_PLACE(shape);
    double for_scale[LANES] = {}, for_bias[LANES] = {};
    for (unsigned s = 0; s < subdivisions; ++s) EACH_LANE {
        double total = sums[s * 2 * shape.c + at.c + i], moment = sums[(s * 2 + 1) * shape.c + at.c + i];
        float variance = terms[row_of(s, VARIANCE, at.c)].lane[i], padded = variance + norm.backward_inside;
        for_bias[i] += total;
        for_scale[i] += moment / deviation(norm, variance);
        factors[row_of(s, BY_DELTA, at.c)].lane[i] = scales[at].lane[i] / sqrtf(padded);
        factors[row_of(s, OFFSET, at.c)].lane[i] = total / count;
        factors[row_of(s, BY_INPUT, at.c)].lane[i] = moment / count / padded;
    }
    EACH_LANE {
        scale_gradient[at].lane[i] += for_scale[i];
        bias_gradient[at].lane[i] += for_bias[i];
    }
}

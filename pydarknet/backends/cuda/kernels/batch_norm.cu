// Sums over each channel, and batch norm, in which every subdivision has its own statistics.
//
// Each direction takes three steps: a sum_* kernel adds into `sums`, a small kernel turns those into
// terms for each channel, and a pass over the tensor applies them (forward, that is `activate`).
//   sums   (subdivision, 2, C) doubles, zeroed by the caller
//   terms  (subdivision, 4, C)

enum { MEAN, VARIANCE, GAIN, SHIFT };  // the rows of `terms`
enum { SLOPE, OFFSET, PULL };          // the rows of `factors`

struct Norm { float inside, outside, unbiased, backward_inside; };

__device__ inline float deviation(Norm norm, float variance) { return sqrtf(variance + norm.inside) + norm.outside; }

__device__ inline Place row_of(unsigned subdivision, unsigned row, unsigned c) { return {0, subdivision, row, c}; }

// add(at, first, second) adds one pixel's part to two sums. `shape` is that of one subdivision.
// The grid is (subdivisions, runs of channels, runs of pixels), and a block is (packs, pixels), with
// at most THREADS / LANES packs. A thread adds a few dozen floats, and all beyond that is in double.
template <class Add> __device__ inline void sum_channels(Shape shape, double* sums, Add add) {
    __shared__ Pack parts[2][THREADS];
    unsigned first_channel = blockIdx.y * blockDim.x * LANES, c = first_channel + threadIdx.x * LANES;
    unsigned pixels = c < shape.c ? shape.n * shape.h * shape.w : 0;
    Pack first = {}, second = {};
#pragma unroll 4
    for (unsigned pixel = blockIdx.z * blockDim.y + threadIdx.y; pixel < pixels; pixel += gridDim.z * blockDim.y) {
        unsigned row = pixel / shape.w;
        add(Place{blockIdx.x * shape.n + row / shape.h, row % shape.h, pixel % shape.w, c}, first, second);
    }

    unsigned thread = threadIdx.y * blockDim.x + threadIdx.x;
    parts[0][thread] = first;
    parts[1][thread] = second;
    __syncthreads();
    if (thread >= blockDim.x * LANES || first_channel + thread >= shape.c) return;
    for (unsigned which = 0; which < 2; ++which) {
        double total = 0;
        for (unsigned y = 0; y < blockDim.y; ++y)
            total += parts[which][y * blockDim.x + thread / LANES].lane[thread % LANES];
        atomicAdd(&sums[(blockIdx.x * 2 + which) * shape.c + first_channel + thread], total);
    }
}

KERNEL sum_values(Shape shape, View x, double* sums) {
    sum_channels(shape, sums, [&](Place at, Pack& total, Pack&) {
        Pack value = x.load(at);
        EACH_LANE total.lane[i] += value.lane[i];
    });
}

// out = scale * the first of the sums + addend. `shape` is (subdivision, 1, 1, C).
KERNEL scale_sums(Shape shape, float scale, const double* sums, View addend, View out) {
    FIND_PLACE(shape);
    Pack value;
    EACH_LANE value.lane[i] = scale * sums[at.n * 2 * shape.c + at.c + i];
    finish(value, addend, out, at);
}

// Values are measured from the subdivision's first pixel, so that a large mean does not swamp the variance.
KERNEL sum_moments(Shape shape, View x, double* sums) {
    sum_channels(shape, sums, [&](Place at, Pack& total, Pack& squares) {
        Pack value = x.load(at), origin = x.load(Place{blockIdx.x * shape.n, 0, 0, at.c});
        EACH_LANE {
            float distance = value.lane[i] - origin.lane[i];
            total.lane[i] += distance;
            squares.lane[i] += distance * distance;
        }
    });
}

// `shape` is (1, 1, 1, C). A subdivision has `images` images, and `count` values in each channel.
KERNEL batch_norm_terms(Shape shape, Norm norm, int subdivisions, int images, int count, View x, const double* sums,
                        View scales, View biases, const float* shares, View rolling_sums, View terms) {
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
            rolling_sums[row_of(0, MEAN, at.c)].lane[i] += shares[s] * mean;
            rolling_sums[row_of(0, VARIANCE, at.c)].lane[i] += shares[s] * variance;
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

// Backward. The activation's input is worked out again, by the same fmaf as in `activate`.

struct Inner { Pack delta, centred; };  // delta from before the activation, and x - mean

__device__ inline Inner go_inside(int activation, unsigned subdivision, View x, View terms, View delta, Place at) {
    Inner inner = {delta.load(at), x.load(at)};
    Pack mean = terms[row_of(subdivision, MEAN, at.c)];
    Pack gain = terms[row_of(subdivision, GAIN, at.c)], shift = terms[row_of(subdivision, SHIFT, at.c)];
    EACH_LANE {
        float input = fmaf(inner.centred.lane[i], gain.lane[i], shift.lane[i]);
        inner.delta.lane[i] = ACTIVATE_BACKWARD(activation, input, inner.delta.lane[i]);
        inner.centred.lane[i] -= mean.lane[i];
    }
    return inner;
}

KERNEL sum_deltas(Shape shape, int activation, View x, View terms, View delta, double* sums) {
    sum_channels(shape, sums, [&](Place at, Pack& total, Pack& moment) {
        Inner inner = go_inside(activation, blockIdx.x, x, terms, delta, at);
        EACH_LANE {
            total.lane[i] += inner.delta.lane[i];
            moment.lane[i] += inner.delta.lane[i] * inner.centred.lane[i];
        }
    });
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
        factors[row_of(s, SLOPE, at.c)].lane[i] = scales[at].lane[i] / sqrtf(padded);
        factors[row_of(s, OFFSET, at.c)].lane[i] = total / count;
        factors[row_of(s, PULL, at.c)].lane[i] = moment / count / padded;
    }
    EACH_LANE {
        scale_gradient[at].lane[i] += for_scale[i];
        bias_gradient[at].lane[i] += for_bias[i];
    }
}

KERNEL batch_norm_backward(Shape shape, int activation, int images, View x, View terms, View factors, View delta,
                           View out) {
    FIND_PLACE(shape);
    unsigned s = at.n / images;
    Inner inner = go_inside(activation, s, x, terms, delta, at);
    Pack slope = factors[row_of(s, SLOPE, at.c)], offset = factors[row_of(s, OFFSET, at.c)];
    Pack pull = factors[row_of(s, PULL, at.c)], value;
    EACH_LANE {
        float through = inner.delta.lane[i] - offset.lane[i] - inner.centred.lane[i] * pull.lane[i];
        value.lane[i] = slope.lane[i] * through;
    }
    out.store(at, value);
}

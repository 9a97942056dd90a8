// Max pooling. A thread writes one pack and gathers what it needs, so nothing is added twice.

struct Window { int size, stride_y, stride_x, pad_before, dilation; };

// `shape` is that of `out`; x has h rows of w. As in NumPy, the first NaN beats any number.
KERNEL maxpool(Shape shape, Window window, int h, int w, View x, View argmax, View out) {
    FIND_PLACE(shape);
    Pack best = {}, chosen = {};
    for (int ky = 0, tap = 0; ky < window.size; ++ky) {
#pragma unroll 2  // the usual size. The compiler would unroll further, and spill a register
        for (int kx = 0; kx < window.size; ++kx, ++tap) {
            int row = (int)at.y * window.stride_y - window.pad_before + ky * window.dilation;
            int column = (int)at.x * window.stride_x - window.pad_before + kx * window.dilation;
            Pack seen;
            EACH_LANE seen.lane[i] = -3.402823466e38f;
            if (row >= 0 && row < h && column >= 0 && column < w)
                seen = x.load(Place{at.n, (unsigned)row, (unsigned)column, at.c});
            EACH_LANE if (tap == 0 || (best.lane[i] == best.lane[i] && !(seen.lane[i] <= best.lane[i]))) {
                best.lane[i] = seen.lane[i];
                chosen.lane[i] = tap;
            }
        }
    }
    out.store(at, best);
    if (argmax.data) argmax.store(at, chosen);
}

// The output row or column whose k-th tap reads input `position`, or -1.
__device__ inline int reader(Window window, int position, int k, int stride, int outputs) {
    int distance = position + window.pad_before - k * window.dilation;
    return distance >= 0 && distance % stride == 0 && distance / stride < outputs ? distance / stride : -1;
}

// `shape` is that of `out`; delta has h rows of w.
KERNEL maxpool_backward(Shape shape, Window window, int h, int w, View argmax, View delta, View residual, View out) {
    FIND_PLACE(shape);
    Pack total = {};
    for (int ky = 0; ky < window.size; ++ky) {
        int row = reader(window, at.y, ky, window.stride_y, h);
        for (int kx = 0; row >= 0 && kx < window.size; ++kx) {
            int column = reader(window, at.x, kx, window.stride_x, w);
            if (column < 0) continue;
            Place from = {at.n, (unsigned)row, (unsigned)column, at.c};
            Pack chosen = argmax.load(from), part = delta.load(from);
            EACH_LANE if (chosen.lane[i] == ky * window.size + kx) total.lane[i] += part.lane[i];
        }
    }
    finish(total, residual, out, at);
}

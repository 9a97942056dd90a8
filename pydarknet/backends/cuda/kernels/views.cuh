// How kernels see arrays. Each kernel does the operation of its name in reference.py.
//
// A thread works on a Pack: LANES neighbouring channels of one pixel. launch.py builds the kernels
// with LANES = 4, for 16-byte loads, and with LANES = 1 for arrays that are not aligned for those.
// NARROW tells whether `load` and `store` meet bfloat16: it is false, true or, in a build for maps of
// both types, the view's own is_bfloat16. Arithmetic is float32 either way.

struct Shape { unsigned n, h, w, c; };
struct Place { unsigned n, y, x, c; };
struct alignas(4 * LANES) Pack { float lane[LANES]; };
struct alignas(2 * LANES) Halves { unsigned short lane[LANES]; };

#define EACH_LANE _Pragma("unroll") for (int i = 0; i < LANES; ++i)

// A bfloat16 is the upper half of a float32. Ties round to even, and NaN stays NaN.
__device__ inline unsigned short to_bfloat16(float x) {
    unsigned bits = __float_as_int(x);
    return x != x ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

// Strides count items, and are 0 along an axis of size 1. An array of fewer axes lacks the first ones.
// For None, data is null.
struct View {
    float* data;
    long long n, y, x, c, is_bfloat16;

    __device__ long long offset(Place at) const { return at.n * n + at.y * y + at.x * x + at.c * c; }

    // Only for what is always float32: parameters, their gradients, and batch norm's terms.
    __device__ Pack& operator[](Place at) const { return *(Pack*)(data + offset(at)); }

    __device__ Halves& halves(Place at) const { return *(Halves*)((unsigned short*)data + offset(at)); }

    __device__ Pack load(Place at) const {
        if (!NARROW) return (*this)[at];
        Halves narrow = halves(at);
        Pack value;
        EACH_LANE value.lane[i] = __int_as_float((unsigned)narrow.lane[i] << 16);
        return value;
    }

    __device__ void store(Place at, Pack value) const {
        Halves narrow;
        EACH_LANE narrow.lane[i] = to_bfloat16(value.lane[i]);
        if (NARROW) halves(at) = narrow;
        else (*this)[at] = value;
    }
};

// Sets `at` to this thread's place in the shape. Threads past the end leave.
#define FIND_PLACE(shape) \
    Place at;             \
    if (!find_place(shape, at)) return

__device__ inline bool find_place(Shape shape, Place& at) {
    unsigned item = blockIdx.x * blockDim.x + threadIdx.x, packs = shape.c / LANES;
    unsigned pixel = item / packs, row = pixel / shape.w;
    at = {row / shape.h, row % shape.h, pixel % shape.w, item % packs * LANES};
    return at.n < shape.n;
}

// out = value + residual, if there is one.
__device__ inline void finish(Pack value, View residual, View out, Place at) {
    if (residual.data) {
        Pack more = residual.load(at);
        EACH_LANE value.lane[i] += more.lane[i];
    }
    out.store(at, value);
}

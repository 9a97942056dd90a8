// How kernels see arrays. Each kernel does the operation of its name in reference.py.
//
// A thread works on a Pack: LANES neighbouring channels of one pixel. launch.py builds the kernels
// with LANES = 4, for 16-byte loads, and with LANES = 1 for arrays that are not aligned for those.

struct Shape { unsigned n, h, w, c; };
struct Place { unsigned n, y, x, c; };
struct alignas(4 * LANES) Pack { float lane[LANES]; };

// Strides count floats, and are 0 along an axis of size 1. An array of fewer axes lacks the first ones.
// For None, data is null.
struct View {
    float* data;
    long long n, y, x, c;

    __device__ Pack& operator[](Place at) const {
        return *reinterpret_cast<Pack*>(data + at.n * n + at.y * y + at.x * x + at.c * c);
    }
};

#define EACH_LANE _Pragma("unroll") for (int i = 0; i < LANES; ++i)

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

// out = value + addend, if there is one.
__device__ inline void finish(Pack value, View addend, View out, Place at) {
    if (addend.data) {
        Pack more = addend[at];
        EACH_LANE value.lane[i] += more.lane[i];
    }
    out[at] = value;
}

// Sweeps: the way that the busiest kernels, those of batch norm and the activations, go over maps.
//
// A thread keeps one pack of one image's channels, and visits several pixels. So it looks up its
// channels' terms once, divides nothing to find a place, and has several loads under way at a time.
//
// An image is one long row: `shape` is (N, 1, pixels, C). The grid is (images, runs of channels, runs
// of pixels). A block is (packs, pixels), with at most THREADS / LANES packs.
//   sums   (subdivision, 2, C) doubles, zeroed by the caller
//   terms  (subdivision, 4, C)

enum { MEAN, VARIANCE, GAIN, SHIFT };  // the rows of `terms`
enum { BY_DELTA, OFFSET, BY_INPUT };          // the rows of `factors`

struct Two { Pack first, second; };

__device__ inline Place row_of(unsigned subdivision, unsigned row, unsigned c) { return {0, subdivision, row, c}; }

__device__ inline unsigned own_channel() { return (blockIdx.y * blockDim.x + threadIdx.x) * LANES; }

// use(at, read(at)) for each of this thread's pixels. AT_ONCE reads come before any use, since a
// compiler may not move a load above a store. A read past the end takes the last pixel, and is not used.
template <class Read, class Use> __device__ inline void sweep(Shape shape, Read read, Use use) {
    unsigned c = own_channel(), run = AT_ONCE * blockDim.y;
    for (unsigned first = blockIdx.z * run + threadIdx.y; first < shape.w; first += gridDim.z * run) {
        decltype(read(Place{})) values[AT_ONCE];
#pragma unroll
        for (int k = 0; k < AT_ONCE; ++k)
            values[k] = read(Place{blockIdx.x, 0, lesser(first + k * blockDim.y, shape.w - 1), c});
#pragma unroll
        for (int k = 0; k < AT_ONCE; ++k)
            if (first + k * blockDim.y < shape.w) use(Place{blockIdx.x, 0, first + k * blockDim.y, c}, values[k]);
    }
}

// Adds each thread's two parts to the sums of its channels. Every thread of the block must call it.
// A part is a few dozen floats, and all beyond that is in double.
__device__ inline void add_to_sums(Shape shape, unsigned subdivision, Two part, double* sums) {
    __shared__ Pack parts[2][THREADS];
    unsigned thread = threadIdx.y * blockDim.x + threadIdx.x, c = blockIdx.y * blockDim.x * LANES + thread;
    parts[0][thread] = part.first;
    parts[1][thread] = part.second;
    __syncthreads();
    if (thread >= blockDim.x * LANES || c >= shape.c) return;
    for (unsigned which = 0; which < 2; ++which) {
        double total = 0;
        for (unsigned y = 0; y < blockDim.y; ++y)
            total += parts[which][y * blockDim.x + thread / LANES].lane[thread % LANES];
        atomicAdd(&sums[(subdivision * 2 + which) * shape.c + c], total);
    }
}

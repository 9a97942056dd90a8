// What translated Python needs: its arithmetic, and ways for a block's threads to act as one.
// launch.py defines THREADS, the size of a block.

#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS)

template <class T> __device__ inline T lesser(T a, T b) { return b < a ? b : a; }
template <class T> __device__ inline T greater(T a, T b) { return b > a ? b : a; }
template <class T> __device__ inline T absolute(T x) { return x < 0 ? -x : x; }
template <class T> __device__ inline T nothing() { return T{}; }

// Python rounds a quotient down, and C++ towards zero.
__device__ inline long long floor_divide(long long a, long long b) {
    long long quotient = a / b;
    return quotient - ((a ^ b) < 0 && quotient * b != a);
}

__device__ inline long long modulo(long long a, long long b) { return a - floor_divide(a, b) * b; }

__device__ inline float modulo(float a, float b) {
    float rest = fmodf(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

__device__ inline float floor_divide(float a, float b) { return rintf((a - modulo(a, b)) / b); }

__device__ inline float power(float x, float exponent) { return powf(x, exponent); }

template <class T> __device__ inline T power(T x, long long exponent) {
    T result = 1;
    for (long long i = 0; i < absolute(exponent); ++i) result *= x;
    return exponent < 0 ? 1 / result : result;
}

// Every thread gets thread 0's value.
template <class T> __device__ inline T share(T value) {
    __shared__ T slot;
    __syncthreads();
    if (threadIdx.x == 0) slot = value;
    __syncthreads();
    return slot;
}

// Every thread gets the sum of all their values, added in a fixed order.
template <class T> __device__ inline T block_sum(T value) {
    __shared__ T parts[THREADS];
    __syncthreads();
    parts[threadIdx.x] = value;
    for (unsigned half = THREADS / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) parts[threadIdx.x] += parts[threadIdx.x + half];
    }
    __syncthreads();
    return parts[0];
}

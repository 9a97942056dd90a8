// Enough of CUDA to run our kernels as plain C++, for tests. Blocks run one after another. A block's
// threads are coroutines that switch only at barriers, in an order that changes at every barrier, so
// that a missing barrier tends to give a wrong result.

#include <math.h>
#include <setjmp.h>
#include <string.h>
#include <ucontext.h>

#include <initializer_list>
#include <utility>

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(threads)

struct Index { unsigned x, y, z; };
static Index threadIdx, blockIdx, blockDim, gridDim;

static float __int_as_float(int bits) { float x; memcpy(&x, &bits, 4); return x; }
static int __float_as_int(float x) { int bits; memcpy(&bits, &x, 4); return bits; }
static void atomicAdd(double* to, double x) { *to += x; }

namespace host {

enum State { NEW, READY, WAITING, DONE };
struct Thread { State state; jmp_buf resume; alignas(16) char stack[1 << 16]; };

static Thread threads[1024], *current;
static jmp_buf scheduler;
static void (*body)(void**);
static void** arguments;

static void pause(State state) {
    current->state = state;
    if (!_setjmp(current->resume)) _longjmp(scheduler, 1);
}

static void serve() {
    for (;;) {
        body(arguments);
        pause(DONE);
    }
}

static void __attribute__((noinline)) run_to_barrier(unsigned t) {
    current = &threads[t];
    threadIdx = {t % blockDim.x, t / blockDim.x, 0};
    if (_setjmp(scheduler)) return;
    if (current->state != NEW) _longjmp(current->resume, 1);
    ucontext_t start;
    getcontext(&start);
    start.uc_stack = {current->stack, 0, sizeof current->stack};
    makecontext(&start, serve, 0);
    setcontext(&start);
}

// False if some threads ended while others waited at a barrier.
static bool run_block() {
    unsigned count = blockDim.x * blockDim.y, waiting;  // a power of 2, so any odd step visits them all
    static unsigned random = 1;
    do {
        random = random * 1664525 + 1013904223;
        waiting = 0;
        for (unsigned i = 0; i < count; ++i) {
            run_to_barrier(((random >> 8) + i * (random >> 20 | 1)) % count);
            waiting += current->state == WAITING;
        }
    } while (waiting == count);
    return waiting == 0;
}

template <class... T, size_t... I> void call(void (*kernel)(T...), void** values, std::index_sequence<I...>) {
    kernel(*static_cast<T*>(values[I])...);
}

template <class... T> void call(void (*kernel)(T...), void** values) {
    call(kernel, values, std::index_sequence_for<T...>());
}

// 0 for success, 1 if the arguments' number or sizes are not the kernel's, and 2 for a barrier that not all reach.
template <class... T>
int launch(void (*)(T...), void (*caller)(void**), const Index* sizes, void** values, const int* bytes) {
    for (int wanted : {(int)sizeof(T)..., 0})
        if (*bytes++ != wanted) return 1;
    gridDim = sizes[0], blockDim = sizes[1], body = caller, arguments = values;
    for (blockIdx.z = 0; blockIdx.z < gridDim.z; ++blockIdx.z)
        for (blockIdx.y = 0; blockIdx.y < gridDim.y; ++blockIdx.y)
            for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x)
                if (!run_block()) {
                    for (Thread& thread : threads) thread.state = NEW;
                    return 2;
                }
    return 0;
}

}  // namespace host

static void __syncthreads() { host::pause(host::WAITING); }

#define EXPORT(kernel)                                                                              \
    extern "C" int launch_##kernel(const Index* sizes, void** values, const int* bytes) {           \
        return host::launch(kernel, [](void** v) { host::call(kernel, v); }, sizes, values, bytes); \
    }

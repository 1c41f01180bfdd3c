/* The few functions of the CUDA driver that are needed, from the library as it is at run time. */

#include <dlfcn.h>

/* The numbers of cuda.h. */
enum {
    LANEWISE_CUDA_MAX_DYNAMIC_SHARED = 8,
    LANEWISE_CUDA_ERROR_LOG = 5,
    LANEWISE_CUDA_ERROR_LOG_SIZE = 6,
    LANEWISE_CUDA_OPTIMIZATION_LEVEL = 7,
    LANEWISE_CUDA_LINE_INFO = 13,
    LANEWISE_CUDA_RELEASE_THRESHOLD = 4,
    LANEWISE_CUDA_INVALID_IMAGE = 200,
    LANEWISE_CUDA_NO_BINARY_FOR_GPU = 209,
    LANEWISE_CUDA_UNSUPPORTED_PTX = 222
};

/* CUmemPoolProps */
typedef struct {
    int allocation_type, handle_types, location_type, device;
    uint64_t rest[9];
} lanewise_pool_properties;

#define LANEWISE_DRIVER_FUNCTIONS(F)                                                      \
    F(cuInit, (unsigned))                                                                 \
    F(cuGetErrorName, (int, const char **))                                               \
    F(cuGetErrorString, (int, const char **))                                             \
    F(cuDeviceGetAttribute, (int *, int, int))                                            \
    F(cuCtxGetCurrent, (void **))                                                         \
    F(cuCtxGetId, (void *, unsigned long long *))                                         \
    F(cuCtxGetDevice, (int *))                                                            \
    F(cuCtxGetLimit, (size_t *, int))                                                     \
    F(cuCtxSetLimit, (int, size_t))                                                       \
    F(cuCtxSynchronize, (void))                                                           \
    F(cuModuleLoadDataEx, (void **, const void *, unsigned, int *, void **))              \
    F(cuModuleGetFunction, (void **, void *, const char *))                               \
    F(cuFuncGetAttribute, (int *, int, void *))                                           \
    F(cuFuncSetAttribute, (void *, int, int))                                             \
    F(cuOccupancyMaxActiveBlocksPerMultiprocessor, (int *, void *, int, size_t))          \
    F(cuOccupancyMaxActiveClusters, (int *, void *, const void *))                        \
    F(cuLaunchKernelEx, (const void *, void *, void **, void **))                         \
    F(cuTensorMapEncodeTiled, (void))                                                     \
    F(cuPointerGetAttribute, (void *, int, int64_t))                                      \
    F(cuMemAlloc_v2, (int64_t *, size_t))                                                 \
    F(cuMemFree_v2, (int64_t))                                                            \
    F(cuMemHostAlloc, (void **, size_t, unsigned))                                        \
    F(cuMemHostGetDevicePointer_v2, (int64_t *, void *, unsigned))                        \
    F(cuMemPoolCreate, (void **, const lanewise_pool_properties *))                       \
    F(cuMemPoolSetAttribute, (void *, int, void *))                                       \
    F(cuMemAllocFromPoolAsync, (int64_t *, size_t, void *, void *))                       \
    F(cuMemFreeAsync, (int64_t, void *))                                                  \
    F(cuMemsetD8Async, (int64_t, unsigned char, size_t, void *))                          \
    F(cuMemcpyHtoDAsync_v2, (int64_t, const void *, size_t, void *))                      \
    F(cuMemcpyDtoHAsync_v2, (void *, int64_t, size_t, void *))                            \
    F(cuMemcpyDtoDAsync_v2, (int64_t, int64_t, size_t, void *))                           \
    F(cuStreamCreate, (void **, unsigned))                                                \
    F(cuStreamSynchronize, (void *))                                                      \
    F(cuStreamIsCapturing, (void *, int *))                                               \
    F(cuThreadExchangeStreamCaptureMode, (int *))

/* The prefix keeps these clear of the macros of cuda.h. */
#define LANEWISE_DECLARE(name, parameters) int(*call_##name) parameters;
static struct {
    LANEWISE_DRIVER_FUNCTIONS(LANEWISE_DECLARE)
} lanewise_cuda;

static pthread_once_t lanewise_driver_once = PTHREAD_ONCE_INIT;
static char lanewise_driver_problem[512];

static int lanewise_check(const char *function, int code) {
    const char *name = NULL, *text = NULL;
    if (!code) return LANEWISE_OK;
    lanewise_cuda.call_cuGetErrorName(code, &name);
    lanewise_cuda.call_cuGetErrorString(code, &text);
    name = name ? name : "no name";
    text = text ? text : "unknown error";
    if (LANEWISE_IS_CRASH(code)) {
        return LANEWISE_FAIL(LANEWISE_KERNEL_FAULT, "A kernel crashed the GPU's context, which is "
                             "now unusable: %s (%s).\nCheck the arrays' sizes. If a kernel has "
                             "boundscheck=False, remove that to find the line.", text, name);
    }
    (void)LANEWISE_FAIL(0, "%s failed: %s (%s).", function, text, name);
    return code == LANEWISE_CUDA_OUT_OF_MEMORY ? LANEWISE_OUT_OF_MEMORY : LANEWISE_DRIVER_ERROR;
}

#define LANEWISE_CHECKED(name, arguments) lanewise_check(#name, lanewise_cuda.call_##name arguments)
#define LANEWISE_CUDA(name, arguments) \
    LANEWISE_TRY(lanewise_check(#name, lanewise_cuda.call_##name arguments))

static void lanewise_find(void *library, const char *name, void *function) {
    void *address = dlsym(library, name);
    memcpy(function, &address, sizeof address);
    if (address) return;
    snprintf(lanewise_driver_problem, sizeof lanewise_driver_problem,
             "The NVIDIA driver is too old: it has no %s.\nUpdate it.", name);
}

static void lanewise_start_driver(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        snprintf(lanewise_driver_problem, sizeof lanewise_driver_problem,
                 "There is no NVIDIA driver here: %.400s.", dlerror());
        return;
    }
#define LANEWISE_FIND(name, parameters) lanewise_find(library, #name, &lanewise_cuda.call_##name);
    LANEWISE_DRIVER_FUNCTIONS(LANEWISE_FIND)
    if (!*lanewise_driver_problem && LANEWISE_CHECKED(cuInit, (0))) {
        snprintf(lanewise_driver_problem, sizeof lanewise_driver_problem,
                 "The NVIDIA driver did not start. %.400s", lanewise_message);
    }
}

static int lanewise_require_driver(void) {
    pthread_once(&lanewise_driver_once, lanewise_start_driver);
    if (!*lanewise_driver_problem) return LANEWISE_OK;
    return LANEWISE_FAIL(LANEWISE_UNSUPPORTED_DEVICE, "%s", lanewise_driver_problem);
}

static int lanewise_may_be_capturing(void *stream) {
    int capturing = 0;
    return lanewise_cuda.call_cuStreamIsCapturing(stream, &capturing) || capturing;
}

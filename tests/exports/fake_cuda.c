/* A libcuda that runs nothing, and prints what is loaded and launched. Its memory is the host's.
 * The handle of a context is the number of its chip. The environment can make it fail. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ONLY_SUCCEEDS(name) int name(void) { return 0; }
#define HOST_ARRAY 0x7000

typedef struct {
    unsigned grid[3], block[3], shared;
    void *stream;
    int *attributes;
    unsigned attribute_count;
} config;

static __thread intptr_t current;
static __thread int64_t *faults;

ONLY_SUCCEEDS(cuInit)
ONLY_SUCCEEDS(cuCtxSetLimit)
ONLY_SUCCEEDS(cuCtxSynchronize)
ONLY_SUCCEEDS(cuFuncSetAttribute)
ONLY_SUCCEEDS(cuMemFree_v2)
ONLY_SUCCEEDS(cuMemPoolSetAttribute)
ONLY_SUCCEEDS(cuMemsetD8Async)
ONLY_SUCCEEDS(cuMemcpyDtoDAsync_v2)
ONLY_SUCCEEDS(cuStreamSynchronize)
ONLY_SUCCEEDS(cuThreadExchangeStreamCaptureMode)

int cuGetErrorName(int code, const char **name) { return *name = code ? "FAKE" : "", 0; }
int cuGetErrorString(int code, const char **text) { return cuGetErrorName(code, text); }
int cuCtxSetCurrent(intptr_t context) { return current = context, 0; }
int cuCtxGetCurrent(intptr_t *context) { return *context = current, 0; }
int cuCtxGetId(intptr_t context, uint64_t *id) { return *id = context, 0; }
int cuCtxGetDevice(int *device) { return *device = current, 0; }
int cuCtxGetLimit(size_t *limit) { return *limit = 1024, 0; }
int cuStreamCreate(intptr_t *stream) { return *stream = 1, 0; }
int cuMemPoolCreate(intptr_t *pool) { return *pool = 1, 0; }
int cuStreamIsCapturing(void *stream, int *answer) { return *answer = 0, 0; }
int cuMemHostAlloc(void **start, size_t bytes) { return *start = malloc(bytes), 0; }
int cuMemHostGetDevicePointer_v2(void **start, void *host) { return *start = host, 0; }
int cuMemcpyHtoDAsync_v2(void *to, void *from, size_t bytes) { return memcpy(to, from, bytes), 0; }
int cuMemcpyDtoHAsync_v2(void *to, void *from, size_t bytes) { return memcpy(to, from, bytes), 0; }
int cuPointerGetAttribute(int *answer, int which, intptr_t start) { return start == HOST_ARRAY; }
int cuFuncGetAttribute(int *answer, int which) { return *answer = which ? 0 : 512, 0; }
int cuOccupancyMaxActiveBlocksPerMultiprocessor(int *count) { return *count = 1, 0; }
int cuOccupancyMaxActiveClusters(int *count) { return *count = 3, 0; }

int cuDeviceGetAttribute(int *answer, int which, int chip) {
    int shared = chip == 90 || chip == 100 || chip == 103 ? 227 : chip == 80 ? 163 : 99;
    int known[128] = {[16] = 7, [75] = chip / 10, [76] = chip % 10, [97] = shared << 10, [115] = 1};
    return *answer = known[which], 0;
}

int cuMemAlloc_v2(void **start, size_t bytes) {
    *start = calloc(1, bytes + 16);
    if (bytes == 2048) faults = *start;
    return 0;
}

int cuMemAllocFromPoolAsync(intptr_t *start, size_t bytes, void *pool, intptr_t stream) {
    *start = 1l << 44;
    return printf("take stream=%ld\n", stream), 0;
}

int cuMemFreeAsync(intptr_t start, intptr_t stream) { return printf("give stream=%ld\n", stream), 0; }

int cuModuleLoadDataEx(intptr_t *module, const unsigned char *code) {
    int is_cubin = !memcmp(code, "\177ELF", 4);
    if (is_cubin && getenv("OLD_DRIVER")) return 200;
    *module = current;
    printf("load chip=%ld image=%s:%d\n", current, is_cubin ? "cubin" : "ptx",
           is_cubin ? code[code[8] >= 8 ? 49 : 48] : atoi(strstr((char *)code, ".target sm_") + 11));
    return 0;
}

int cuModuleGetFunction(intptr_t *function, intptr_t module) { return *function = module, 0; }

int cuTensorMapEncodeTiled(void *map, int type, int rank, intptr_t start, uint64_t *sizes,
                           uint64_t *strides) {
    printf("map type=%d start=%ld sizes=%lu,%lu stride=%lu\n", type, start, sizes[0], sizes[1],
           strides[0]);
    return (intptr_t)map % 64 || rank != 2;
}

int cuLaunchKernelEx(const config *own, intptr_t function) {
    const char *site = getenv("FAULT_SITE");
    if (function != current) return 400;
    printf("launch grid=%u,%u block=%u shared=%u stream=%ld attribute=%d\n", own->grid[0],
           own->grid[1], own->block[0], own->shared, (intptr_t)own->stream,
           own->attribute_count ? own->attributes[0] : 0);
    if (site && own->block[0] == 9) {
        faults[1] = 1, faults[2] = atol(site), faults[3] = 41, faults[4] = 8;
        *(int64_t *)faults[0] = 1;
    }
    return 0;
}

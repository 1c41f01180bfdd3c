/* Runs saxpy and prints the result, then lets it fail. With ON_GPU it uses the driver alone. */
#include <stdio.h>
#include <string.h>

#include "shipped.h"

enum { COUNT = 1000 };

#ifdef ON_GPU
#include <dlfcn.h>
#define FIND(name, parameters) \
    int(*name) parameters;     \
    *(void **)&name = dlsym(dlopen("libcuda.so.1", RTLD_NOW), #name)

static float *on_device(float *host) {
    void *context, *start;
    FIND(cuInit, (unsigned));
    FIND(cuDevicePrimaryCtxRetain, (void **, int));
    FIND(cuCtxSetCurrent, (void *));
    FIND(cuMemAllocManaged, (void **, size_t, unsigned));
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ||
        cuMemAllocManaged(&start, COUNT * sizeof *host, 1)) {
        return NULL;
    }
    return (float *)memcpy(start, host, COUNT * sizeof *host);
}
#else
static float *on_device(float *host) { return host; }
#endif

int main(void) {
    static float first[COUNT], second[COUNT];
    float *x, *y;
    int i, status;
    for (i = 0; i < COUNT; i++) first[i] = (float)i, second[i] = (float)(i % 7);
    x = on_device(first), y = on_device(second);
    status = lw_saxpy_over(lanewise_xyz(COUNT, 1, 1), NULL, 0.5, x, COUNT, y, COUNT);
    if (status || lw_shipped_synchronize(NULL)) return puts(lw_shipped_error()), 1;
    for (i = 0; i < COUNT; i++) printf("%g ", y[i]);
    status = lw_saxpy(lanewise_xyz(1, 1, 1), lanewise_xyz(9, 1, 1), 0, NULL, 0.5, x, 8, y, COUNT);
    status = status ? status : lw_shipped_synchronize(NULL);
    printf("\n%s\n", lw_shipped_error());
    return status != LANEWISE_KERNEL_FAULT;
}

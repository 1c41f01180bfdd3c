#ifndef LANEWISE_COMMON
#define LANEWISE_COMMON
#include <stdbool.h>
#include <stdint.h>

/* What a function returns. Arrays are dense, and in C's order. */
enum {
    LANEWISE_OK,
    LANEWISE_BAD_ARGUMENT,
    LANEWISE_UNSUPPORTED_DEVICE,
    LANEWISE_KERNEL_FAULT,
    LANEWISE_OUT_OF_MEMORY,
    LANEWISE_DRIVER_ERROR
};

/* A grid, a block or an extent. An axis that is not used has size 1. */
typedef struct {
    int64_t x, y, z;
} lanewise_dims;

static inline lanewise_dims lanewise_xyz(int64_t x, int64_t y, int64_t z) {
    lanewise_dims dims = {x, y, z};
    return dims;
}
#endif

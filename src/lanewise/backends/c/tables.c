/* The types of the tables that describe an export, and of one call. */

#include <math.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LANEWISE_ALIGNED __attribute__((aligned(64)))
#define LANEWISE_ADDRESS(pointer) ((int64_t)(intptr_t)(pointer))
#define LANEWISE_TRY(step)           \
    do {                             \
        int problem = (step);        \
        if (problem) return problem; \
    } while (0)

/* Fixed text if `kind` is 0. Otherwise a number of that kind, and `text` is its format. */
typedef struct {
    const char *text;
    int kind, itemsize, word;
    int single_digits; /* If not 0, a float32 shows only its own digits, so many before the point. */
} lanewise_piece;

typedef struct {
    int64_t number;
    int words;
    const lanewise_piece *pieces;
    int piece_count;
} lanewise_site;

typedef struct {
    const uint64_t *content;
    int64_t bytes;
} lanewise_constant;

typedef struct {
    const lanewise_site *sites;
    int site_count;
    const lanewise_constant *baked;
    const char *block_limits, *grid_limits;
} lanewise_export;

enum {
    LANEWISE_FROM_ARRAY,
    LANEWISE_FROM_BAKED,
    LANEWISE_FROM_SCRATCH,
    LANEWISE_FROM_NUMBER,
    LANEWISE_FROM_SHAPE
};

/* Words of a launch record that only a call can give. */
typedef struct {
    int word, source, index;
    int64_t offset;
} lanewise_fill;

typedef struct {
    int64_t offset, bytes;
} lanewise_span;

typedef struct {
    const int64_t *table, *programs;
    int64_t shared_bytes;
    const char *needs;
} lanewise_routine;

typedef struct {
    const int64_t *words;
    int word_count;
    const lanewise_fill *fills;
    int fill_count;
    const lanewise_span *zeros;
    int zero_count;
    const lanewise_routine *by_grid;
    int grid_count;
    const lanewise_routine *by_extent;
    int extent_count;
} lanewise_launch;

/* A result that is a constant. */
typedef struct {
    int baked, array;
} lanewise_copy;

/* A function on one image. The last four say where it runs, if there is a choice. */
typedef struct {
    const lanewise_launch *launches;
    int launch_count;
    const lanewise_copy *copies;
    int copy_count;
    int64_t scratch_bytes;
    const char *image;
    int oldest_chip, newest_chip;
    int64_t shared_bytes;
} lanewise_plan;

/* Its address and its sizes start `at` this word of a call's arrays. */
typedef struct {
    const char *name;
    int at, rank, itemsize;
} lanewise_array;

typedef struct {
    int written, other, copy_will_do;
} lanewise_overlap;

typedef struct {
    const char *name;
    const lanewise_array *arrays;
    int array_count;
    const lanewise_overlap *overlaps;
    int overlap_count;
    const lanewise_plan *plans;
    int plan_count;
    int number;
} lanewise_function;

typedef struct {
    int64_t words[LANEWISE_NUMBER_WORDS];
} lanewise_number;

typedef struct {
    const lanewise_function *function;
    const lanewise_dims *grid, *block, *extent, *work;
    int64_t shared_bytes;
    void *stream;
    const int64_t *arrays;
    const lanewise_number *numbers;
    int divided_by_zero;
    struct lanewise_device *device;
    const lanewise_plan *plan;
    int64_t scratch;
    /* What the device allows the kernel that was tried last. */
    int64_t most_threads, most_shared;
} lanewise_call;

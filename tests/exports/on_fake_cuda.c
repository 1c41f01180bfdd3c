/* Takes commands such as "chip 90" and "saxpy 4 32", and makes those calls of four exports. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "layer.h"
#include "matmul.h"
#include "rotate.h"
#include "saxpy.h"

#define ARRAY(number) ((float *)((intptr_t)(number) << 32))
#define STREAM ((void *)77)
#define SHOW(name, call) ((call) ? printf("error %s\n", lw_##name##_error()) : 0)

int cuCtxSetCurrent(intptr_t context) __attribute__((weak));

static void saxpy(long grid, long block, float *x) {
    lanewise_dims blocks = lanewise_xyz(grid, 1, 1), threads = lanewise_xyz(block, 1, 1);
    SHOW(saxpy, lw_saxpy(blocks, threads, 0, STREAM, 2, x, 8, ARRAY(2), 1 << 20));
}

static void *on_two_chips(void *unused) {
    for (int turn = 0; turn < 20; turn++) {
        cuCtxSetCurrent(turn % 2 ? 80 : 90);
        saxpy(1, 8, ARRAY(1));
    }
    return unused;
}

int main(int count, char **commands) {
    for (int at = 1; at < count; at++) {
        char name[16];
        long a = 0, b = 0, c = 0;
        pthread_t threads[4];
        sscanf(commands[at], "%15s %ld %ld %ld", name, &a, &b, &c);
        if (!strcmp(name, "chip")) cuCtxSetCurrent(a);
        if (!strcmp(name, "saxpy")) saxpy(a, b, c ? (float *)c : ARRAY(1));
        if (!strcmp(name, "wait")) SHOW(saxpy, lw_saxpy_synchronize(STREAM));
        if (!strcmp(name, "layer")) {
            SHOW(layer, lw_layer(STREAM, ARRAY(1), 2, ARRAY(2), ARRAY(3), NULL));
        }
        if (!strcmp(name, "rotate")) {
            lanewise_dims grid = lanewise_xyz(a, 1, 1), block = lanewise_xyz(32, 1, 1);
            SHOW(rotate, lw_rotate(grid, block, 0, STREAM, ARRAY(1), 32 * a));
        }
        if (!strcmp(name, "matmul")) {
            lanewise_dims grid = lanewise_xyz((a + 127) / 128, (c + 127) / 128, 1);
            SHOW(matmul, lw_matmul(grid, STREAM, ARRAY(1), a, b, ARRAY(2), b, c, ARRAY(3), a, c));
        }
        for (int each = 0; !strcmp(name, "threads") && each < 8; each++) {
            if (each < 4) pthread_create(&threads[each], NULL, on_two_chips, NULL);
            else pthread_join(threads[each - 4], NULL);
        }
    }
    return 0;
}

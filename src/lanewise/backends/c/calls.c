/* One call: checks its arguments, fills launch records, and has the device run them. */

static lanewise_call lanewise_begin(const lanewise_function *function) {
    lanewise_call call;
    (void)lanewise_xyz; /* It is for callers, and Clang would warn that it is unused. */
    memset(&call, 0, sizeof call);
    call.function = function;
    return call;
}

__attribute__((unused)) static lanewise_number lanewise_integer(int64_t value) {
    lanewise_number number = {{value, 0, 0, 0}};
    return number;
}

__attribute__((unused)) static lanewise_number lanewise_single(float real, float imaginary) {
    lanewise_number number = {{0, 0, 0, 0}};
    memcpy(&number.words[0], &real, sizeof real);
    memcpy(&number.words[1], &imaginary, sizeof imaginary);
    return number;
}

/* A Python float is there as a float64, and two words later as a float32. */
__attribute__((unused)) static lanewise_number lanewise_double(double real, double imaginary) {
    lanewise_number number = lanewise_single((float)real, (float)imaginary);
    number.words[2] = number.words[0];
    number.words[3] = number.words[1];
    memcpy(&number.words[0], &real, sizeof real);
    memcpy(&number.words[1], &imaginary, sizeof imaginary);
    return number;
}

__attribute__((unused)) static double lanewise_absolute(double value) {
    return signbit(value) ? -value : value;
}

__attribute__((unused)) static double lanewise_divide(double a, double b, lanewise_call *call) {
    call->divided_by_zero |= b == 0;
    return b == 0 ? 0 : a / b;
}

#define LANEWISE_MOST ((int64_t)1 << 62)

/* Gives -1 if the sizes are impossible. */
static int64_t lanewise_bytes(const lanewise_call *call, int index) {
    const lanewise_array *array = &call->function->arrays[index];
    int64_t bytes = array->itemsize;
    int axis, is_empty = 0;
    for (axis = 0; axis < array->rank; axis++) {
        int64_t size = call->arrays[array->at + 1 + axis];
        if (size < 0 || size >= LANEWISE_MOST / bytes) return -1;
        is_empty |= !size;
        bytes *= size ? size : 1;
    }
    return is_empty ? 0 : bytes;
}

static int64_t lanewise_start(const lanewise_call *call, int index) {
    return call->arrays[call->function->arrays[index].at];
}

static int lanewise_check_arrays(lanewise_call *call) {
    int index;
    for (index = 0; index < call->function->array_count; index++) {
        const lanewise_array *array = &call->function->arrays[index];
        int64_t start = lanewise_start(call, index), bytes = lanewise_bytes(call, index);
        if (bytes < 0) {
            return LANEWISE_REFUSE(call, "a size of `%s` is negative or too large.", array->name);
        }
        if (!bytes) continue;
        if (!start) return LANEWISE_REFUSE(call, "`%s` is NULL.", array->name);
        if (start % array->itemsize) {
            return LANEWISE_REFUSE(
                call, "`%s` must start at a multiple of %d bytes.", array->name, array->itemsize);
        }
        LANEWISE_TRY(lanewise_check_address(call, array->name, start));
    }
    return LANEWISE_OK;
}

static int lanewise_check_sizes(
    lanewise_call *call, const char *what, const lanewise_dims *dims, int least, int *is_empty) {
    int axis;
    for (axis = 0; dims && axis < 3; axis++) {
        int64_t size = axis == 0 ? dims->x : axis == 1 ? dims->y : dims->z;
        if (size < least || size >= LANEWISE_MOST) {
            return LANEWISE_REFUSE(call, "the %s cannot be %lld along axis %d. It must be at least "
                                   "%d, and below 2**62.", what, (long long)size, axis, least);
        }
        *is_empty |= !size;
    }
    return LANEWISE_OK;
}

static int lanewise_meet(const lanewise_call *call, const lanewise_overlap *pair) {
    int64_t first = lanewise_start(call, pair->written), second = lanewise_start(call, pair->other);
    int64_t own = lanewise_bytes(call, pair->written), other = lanewise_bytes(call, pair->other);
    return own && other && first < second + other && second < first + own;
}

/* Whether a copy must stand in for this array, since the call writes over it. */
static int lanewise_is_copied(const lanewise_call *call, int index) {
    int position;
    for (position = 0; position < call->function->overlap_count; position++) {
        const lanewise_overlap *pair = &call->function->overlaps[position];
        if (pair->other == index && lanewise_meet(call, pair)) return 1;
    }
    return 0;
}

/* Where in scratch memory the copy of an array goes. The copies follow the plan's own. */
static int64_t lanewise_copy_offset(const lanewise_call *call, int index) {
    int64_t offset = (call->plan->scratch_bytes + 255) & -256;
    int earlier;
    for (earlier = 0; earlier < index; earlier++) {
        if (lanewise_is_copied(call, earlier)) offset += (lanewise_bytes(call, earlier) + 255) & -256;
    }
    return offset;
}

static void lanewise_put_sizes(int64_t *words, const lanewise_dims *dims) {
    if (!dims) return;
    words[0] = dims->x;
    words[1] = dims->y;
    words[2] = dims->z;
}

static int lanewise_put(lanewise_call *call, const lanewise_fill *fill, int64_t *words) {
    if (fill->source == LANEWISE_FROM_NUMBER) {
        memcpy(words, &call->numbers[fill->index], sizeof(lanewise_number));
    } else if (fill->source == LANEWISE_FROM_SHAPE) {
        const lanewise_array *array = &call->function->arrays[fill->index];
        int64_t stride = array->itemsize;
        int axis = array->rank;
        while (axis--) {
            words[LANEWISE_SHAPE + axis] = call->arrays[array->at + 1 + axis];
            words[LANEWISE_SHAPE + array->rank + axis] = stride;
            stride *= words[LANEWISE_SHAPE + axis];
        }
    } else {
        int64_t start = call->scratch;
        if (fill->source == LANEWISE_FROM_BAKED) {
            LANEWISE_TRY(lanewise_find_baked(call, fill->index, &start));
        } else if (fill->source == LANEWISE_FROM_ARRAY) {
            start = lanewise_is_copied(call, fill->index)
                        ? start + lanewise_copy_offset(call, fill->index)
                        : lanewise_start(call, fill->index);
        }
        words[0] = start + fill->offset;
    }
    return LANEWISE_OK;
}

static int lanewise_fill_record(lanewise_call *call, const lanewise_launch *launch, int64_t *words) {
    int position;
    memcpy(words, launch->words, launch->word_count * sizeof *words);
    lanewise_put_sizes(words + LANEWISE_GRID, call->grid);
    lanewise_put_sizes(words + LANEWISE_BLOCK, call->block);
    lanewise_put_sizes(words + LANEWISE_EXTENT, call->extent);
    lanewise_put_sizes(words + LANEWISE_WORK, call->work);
    words[LANEWISE_DYNAMIC_SHARED] = call->shared_bytes;
    for (position = 0; position < launch->fill_count; position++) {
        const lanewise_fill *fill = &launch->fills[position];
        LANEWISE_TRY(lanewise_put(call, fill, words + fill->word));
    }
    return LANEWISE_OK;
}

static int lanewise_explain(lanewise_call *call, int64_t refusal, const lanewise_routine *routine) {
    if (refusal == LANEWISE_BLOCK_TOO_LARGE) {
        return LANEWISE_REFUSE(call, "the block is too large. It can have %lld threads in all, and "
                               "%s along the axes.", (long long)call->most_threads,
                               lanewise_tables.block_limits);
    }
    if (refusal == LANEWISE_GRID_TOO_LARGE) {
        return LANEWISE_REFUSE(call, "the %s is too large. A grid can have %s blocks along its axes.",
                               call->extent ? "extent" : "grid", lanewise_tables.grid_limits);
    }
    if (refusal == LANEWISE_TOO_MUCH_SHARED) {
        return LANEWISE_REFUSE(
            call, "shared_bytes can be at most %lld.", (long long)call->most_shared);
    }
    if (*routine->needs) return LANEWISE_REFUSE(call, "it needs %s.", routine->needs);
    return LANEWISE_REFUSE(call, "no compiled form of it fits this launch.");
}

/* Runs the first variant that fits. */
static int lanewise_run_launch(lanewise_call *call, const lanewise_launch *launch) {
    const lanewise_routine *routines = call->extent ? launch->by_extent : launch->by_grid;
    int position, count = call->extent ? launch->extent_count : launch->grid_count;
    int64_t words[LANEWISE_RECORD_WORDS], refusal = 0;
    if (!count) return LANEWISE_REFUSE(call, "on this device it needs a grid and a block.");
    for (position = 0; position < launch->zero_count; position++) {
        const lanewise_span *span = &launch->zeros[position];
        LANEWISE_TRY(lanewise_zero(call, call->scratch + span->offset, span->bytes));
    }
    for (position = 0; position < count; position++) {
        const lanewise_routine *routine = &routines[position];
        int64_t variant;
        call->most_threads = LANEWISE_BLOCK_THREADS;
        call->most_shared = routine->shared_bytes;
        LANEWISE_TRY(lanewise_fill_record(call, launch, words));
        variant = lanewise_choose(LANEWISE_ADDRESS(words), LANEWISE_ADDRESS(routine->table));
        refusal = variant < 0 ? variant : 0;
        if (!refusal) {
            LANEWISE_TRY(lanewise_run(call, routine->programs[variant], routine, words, &refusal));
        }
        if (!refusal) return LANEWISE_OK;
    }
    return lanewise_explain(call, refusal, &routines[count - 1]);
}

static int lanewise_run_plan(lanewise_call *call) {
    const lanewise_plan *plan = call->plan;
    int index;
    for (index = 0; index < call->function->array_count; index++) {
        if (!lanewise_is_copied(call, index)) continue;
        LANEWISE_TRY(lanewise_move(call, call->scratch + lanewise_copy_offset(call, index),
                                   lanewise_start(call, index), lanewise_bytes(call, index)));
    }
    for (index = 0; index < plan->launch_count; index++) {
        LANEWISE_TRY(lanewise_run_launch(call, &plan->launches[index]));
    }
    for (index = 0; index < plan->copy_count; index++) {
        const lanewise_copy *copy = &plan->copies[index];
        int64_t start = 0, bytes = lanewise_bytes(call, copy->array);
        LANEWISE_TRY(lanewise_find_baked(call, copy->baked, &start));
        if (bytes) LANEWISE_TRY(lanewise_move(call, lanewise_start(call, copy->array), start, bytes));
    }
    return LANEWISE_OK;
}

static int lanewise_perform(lanewise_call *call) {
    const lanewise_function *function = call->function;
    int position, status, is_empty = 0;
    int64_t scratch_bytes;
    if (call->divided_by_zero) return LANEWISE_REFUSE(call, "float division by zero.");
    LANEWISE_TRY(lanewise_check_sizes(call, "grid", call->grid, 0, &is_empty));
    LANEWISE_TRY(lanewise_check_sizes(call, "grid", call->work, 0, &is_empty));
    LANEWISE_TRY(lanewise_check_sizes(call, "extent", call->extent, 0, &is_empty));
    LANEWISE_TRY(lanewise_check_sizes(call, "block", call->block, 1, &is_empty));
    if (call->shared_bytes < 0) return LANEWISE_REFUSE(call, "shared_bytes cannot be negative.");
    if (is_empty) return LANEWISE_OK;
    LANEWISE_TRY(lanewise_open(call));
    LANEWISE_TRY(lanewise_check_arrays(call));
    for (position = 0; position < function->overlap_count; position++) {
        const lanewise_overlap *pair = &function->overlaps[position];
        if (pair->copy_will_do || !lanewise_meet(call, pair)) continue;
        return LANEWISE_REFUSE(call, "it writes `%s`, which must not overlap `%s`.",
                               function->arrays[pair->written].name,
                               function->arrays[pair->other].name);
    }
    scratch_bytes = lanewise_copy_offset(call, function->array_count);
    if (scratch_bytes) LANEWISE_TRY(lanewise_take_scratch(call, scratch_bytes));
    status = lanewise_run_plan(call);
    if (scratch_bytes) lanewise_give_scratch(call);
    return status;
}

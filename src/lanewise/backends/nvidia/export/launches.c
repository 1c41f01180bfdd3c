/* The work that a call queues on its stream. */

/* An array on the host would crash the whole context. A graph's memory exists only when it runs. */
static int lanewise_check_address(lanewise_call *call, const char *name, int64_t address) {
    int device;
    if (call->device->sees_host_memory ||
        !lanewise_cuda.call_cuPointerGetAttribute(&device, LANEWISE_CUDA_ORDINAL, address) ||
        lanewise_may_be_capturing(call->stream)) {
        return LANEWISE_OK;
    }
    return LANEWISE_REFUSE(call, "`%s` is not in memory that the GPU can reach.", name);
}

static int lanewise_upload(lanewise_call *call, int index) {
    const lanewise_constant *baked = &lanewise_tables.baked[index];
    size_t bytes = (size_t)baked->bytes + 1; /* A zero follows, so there is never nothing. */
    return lanewise_provide(call->device, &call->device->baked[index], bytes, baked->content, bytes);
}

static int lanewise_find_baked(lanewise_call *call, int index, int64_t *address) {
    if (!LANEWISE_BAKED) return LANEWISE_OK;
    if (!LANEWISE_READ(call->device->baked[index])) {
        LANEWISE_TRY(lanewise_set_up(lanewise_upload, call, index));
    }
    *address = call->device->baked[index];
    return LANEWISE_OK;
}

/* The default pool gives its memory back at each synchronisation, and is the program's to set. */
static int lanewise_make_pool(lanewise_call *call, int unused) {
    lanewise_pool_properties properties = {1, 0, 1, call->device->device, {0}};
    uint64_t kept = UINT64_MAX;
    void *pool;
    (void)unused;
    if (call->device->pool) return LANEWISE_OK;
    if (!call->device->has_pools) {
        return LANEWISE_FAIL(LANEWISE_UNSUPPORTED_DEVICE, "%s needs scratch memory in the order of "
                             "a stream, and this device has no pools.", call->function->name);
    }
    LANEWISE_CUDA(cuMemPoolCreate, (&pool, &properties));
    LANEWISE_CUDA(cuMemPoolSetAttribute, (pool, LANEWISE_CUDA_RELEASE_THRESHOLD, &kept));
    LANEWISE_PUBLISH(call->device->pool, pool);
    return LANEWISE_OK;
}

static int lanewise_take_scratch(lanewise_call *call, int64_t bytes) {
    if (!LANEWISE_READ(call->device->pool)) {
        LANEWISE_TRY(lanewise_set_up(lanewise_make_pool, call, 0));
    }
    return LANEWISE_CHECKED(cuMemAllocFromPoolAsync,
                            (&call->scratch, (size_t)bytes, call->device->pool, call->stream));
}

static void lanewise_give_scratch(lanewise_call *call) {
    lanewise_cuda.call_cuMemFreeAsync(call->scratch, call->stream);
}

static int lanewise_zero(lanewise_call *call, int64_t start, int64_t bytes) {
    return LANEWISE_CHECKED(cuMemsetD8Async, (start, 0, (size_t)bytes, call->stream));
}

static int lanewise_move(lanewise_call *call, int64_t to, int64_t from, int64_t bytes) {
    return LANEWISE_CHECKED(cuMemcpyDtoDAsync_v2, (to, from, (size_t)bytes, call->stream));
}

/* It stands where cuLaunchKernelEx does in `lanewise_configure`. */
static int32_t lanewise_count_clusters(int64_t config, int64_t kernel, int64_t count, int64_t none) {
    (void)none;
    return lanewise_cuda.call_cuOccupancyMaxActiveClusters(
        (int *)(intptr_t)count, (void *)(intptr_t)kernel, (const void *)(intptr_t)config);
}

/* How many blocks of the record's size the device holds at once. */
static int lanewise_count_resident(
    lanewise_call *call, int64_t number, const int64_t *words, int64_t *blocks) {
    const lanewise_program *program = &lanewise_programs[number];
    const int64_t *block = words + LANEWISE_BLOCK, *cluster = program->cluster;
    int64_t sizes[6] = {cluster[0], cluster[1], cluster[2], block[0], block[1], block[2]};
    int64_t shared = program->shared_bytes + words[LANEWISE_DYNAMIC_SHARED];
    void *function = call->device->kernels[number].function;
    int count = 0;
    if (program->cluster_attribute) {
        int64_t code = lanewise_configure(
            LANEWISE_ADDRESS(lanewise_count_clusters), LANEWISE_ADDRESS(function),
            LANEWISE_ADDRESS(sizes), shared, 0, LANEWISE_ADDRESS(&count),
            LANEWISE_ADDRESS(program->cluster_attribute), 1);
        *blocks = count * cluster[0] * cluster[1] * cluster[2];
        return lanewise_check("cuOccupancyMaxActiveClusters", (int)code);
    }
    LANEWISE_CUDA(cuOccupancyMaxActiveBlocksPerMultiprocessor,
                  (&count, function, (int)(block[0] * block[1] * block[2]), (size_t)shared));
    *blocks = (int64_t)count * call->device->processors;
    return LANEWISE_OK;
}

static int lanewise_require_resident(lanewise_call *call, int64_t number, const int64_t *words) {
    const int64_t *grid = words + LANEWISE_GRID;
    int64_t most, blocks = grid[0] * grid[1] * grid[2];
    LANEWISE_TRY(lanewise_count_resident(call, number, words, &most));
    if (blocks <= most) return LANEWISE_OK;
    return LANEWISE_REFUSE(call, "a grid barrier needs all %lld blocks to run at once, and the "
                           "device holds %lld of these.", (long long)blocks, (long long)most);
}

/* Each call works on a copy of the plans, so threads share nothing. */
static int lanewise_put_maps(lanewise_call *call, const lanewise_program *program, int64_t *words) {
    int64_t plans[LANEWISE_MOST_PLAN_WORDS];
    memcpy(plans, program->map_plans, program->map_plan_words * sizeof *plans);
    if (!lanewise_fill_maps(LANEWISE_ADDRESS(plans), LANEWISE_ADDRESS(words),
                            LANEWISE_ADDRESS(lanewise_cuda.call_cuTensorMapEncodeTiled),
                            call->device->spare)) {
        return LANEWISE_OK;
    }
    return LANEWISE_REFUSE(call, "no tensor map can describe one of its arrays. An axis can have "
                           "2**31 elements, and a stride must be below 2**40 bytes.");
}

/* If it sets `refusal`, it has launched nothing, and another variant may do. */
static int lanewise_run(lanewise_call *call, int64_t number, const lanewise_routine *routine,
                        int64_t *words, int64_t *refusal) {
    const lanewise_program *program = &lanewise_programs[number];
    lanewise_kernel *kernel = &call->device->kernels[number];
    void *parameters[LANEWISE_MOST_PARAMETERS];
    int64_t code, resident;
    int position;
    if (!LANEWISE_READ(kernel->is_ready)) {
        LANEWISE_TRY(lanewise_set_up(lanewise_load, call, (int)number));
    }
    call->most_threads = kernel->most_threads;
    call->most_shared = kernel->most_shared;
    resident = LANEWISE_READ(kernel->resident_blocks);
    if (program->is_persistent && !resident && kernel->most_shared >= 0) {
        LANEWISE_TRY(lanewise_count_resident(call, number, words, &resident));
        LANEWISE_PUBLISH(kernel->resident_blocks, resident);
    }
    *refusal = lanewise_refit(LANEWISE_ADDRESS(words), LANEWISE_ADDRESS(routine->table),
                              kernel->most_threads, kernel->most_shared, resident);
    if (*refusal) return LANEWISE_OK;
    if (program->is_cooperative) LANEWISE_TRY(lanewise_require_resident(call, number, words));
    if (program->map_plans) LANEWISE_TRY(lanewise_put_maps(call, program, words));
    words[LANEWISE_FAULTS] = LANEWISE_READ(call->device->faults);
    words[LANEWISE_OUTPUT] = LANEWISE_READ(call->device->output);
    for (position = 0; position < program->parameter_count; position++) {
        parameters[position] = &words[program->parameters[position]];
    }
    code = lanewise_configure(
        LANEWISE_ADDRESS(lanewise_cuda.call_cuLaunchKernelEx), LANEWISE_ADDRESS(kernel->function),
        LANEWISE_ADDRESS(words), program->shared_bytes + words[LANEWISE_DYNAMIC_SHARED],
        LANEWISE_ADDRESS(call->stream), LANEWISE_ADDRESS(parameters),
        LANEWISE_ADDRESS(program->attributes), program->attribute_count);
    return lanewise_check("cuLaunchKernelEx", (int)code);
}

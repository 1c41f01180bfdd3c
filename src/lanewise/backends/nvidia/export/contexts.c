/* What the export keeps in each context: loaded kernels, constants and the channels of reports. */

typedef struct {
    const uint64_t *code;
    const char *symbol;
    const int64_t *parameters; /* The word of the record at which each starts. */
    int parameter_count;
    const int64_t *map_plans;
    int map_plan_words;
    const uint64_t *attributes;
    int attribute_count;
    const uint64_t *cluster_attribute;
    int64_t cluster[3], shared_bytes, stack_bytes;
    int level, has_line_info, is_persistent, is_cooperative, reports, prints;
} lanewise_program;

/* There is room for one more, since C has no empty array. */
static const lanewise_program lanewise_programs[LANEWISE_PROGRAM_COUNT + 1] = {LANEWISE_PROGRAMS};

typedef struct {
    void *module, *function;
    int is_ready, most_threads, most_shared, refusal;
    int64_t resident_blocks;
} lanewise_kernel;

/* Its fields are set once, under the lock. Those that a launch tests first are set last. */
struct lanewise_device {
    struct lanewise_device *next;
    unsigned long long context;
    pthread_mutex_t lock;
    int device, chip, processors, shared_bytes, sees_host_memory, has_pools;
    void *stream, *pool;
    int64_t *doorbell, faults, output, spare;
    const lanewise_plan *plans[LANEWISE_FUNCTIONS];
    int64_t baked[LANEWISE_BAKED + 1];
    lanewise_kernel kernels[LANEWISE_PROGRAM_COUNT + 1];
};
typedef struct lanewise_device lanewise_device;

#define LANEWISE_READ(field) __atomic_load_n(&(field), __ATOMIC_ACQUIRE)
#define LANEWISE_PUBLISH(field, value) __atomic_store_n(&(field), value, __ATOMIC_RELEASE)

static lanewise_device *lanewise_devices;
static pthread_mutex_t lanewise_devices_lock = PTHREAD_MUTEX_INITIALIZER;

static int lanewise_describe(lanewise_device *own) {
    int major, minor;
#define LANEWISE_ASK(answer, name) \
    LANEWISE_CUDA(cuDeviceGetAttribute, (&answer, LANEWISE_CUDA_##name, own->device))
    LANEWISE_CUDA(cuCtxGetDevice, (&own->device));
    LANEWISE_ASK(major, COMPUTE_CAPABILITY_MAJOR);
    LANEWISE_ASK(minor, COMPUTE_CAPABILITY_MINOR);
    LANEWISE_ASK(own->processors, MULTIPROCESSOR_COUNT);
    LANEWISE_ASK(own->shared_bytes, MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    LANEWISE_ASK(own->sees_host_memory, PAGEABLE_MEMORY_ACCESS);
    LANEWISE_ASK(own->has_pools, MEMORY_POOLS_SUPPORTED);
    own->chip = 10 * major + minor;
    return LANEWISE_OK;
}

static lanewise_device *lanewise_known(unsigned long long context) {
    lanewise_device *own = LANEWISE_READ(lanewise_devices);
    while (own && own->context != context) own = own->next;
    return own;
}

static int lanewise_add_device(unsigned long long context, lanewise_device **found) {
    lanewise_device *own = (lanewise_device *)calloc(1, sizeof *own);
    int status = own ? lanewise_describe(own)
                     : LANEWISE_FAIL(LANEWISE_OUT_OF_MEMORY, "The host has no memory left.");
    if (status) {
        free(own);
        return status;
    }
    own->context = context;
    own->next = lanewise_devices;
    pthread_mutex_init(&own->lock, NULL);
    LANEWISE_PUBLISH(lanewise_devices, own);
    *found = own;
    return LANEWISE_OK;
}

/* A context is known by its id, since a new one may get the handle of one that was destroyed. */
static int lanewise_current(lanewise_device **found) {
    unsigned long long context;
    void *handle;
    int status = LANEWISE_OK;
    LANEWISE_TRY(lanewise_require_driver());
    LANEWISE_CUDA(cuCtxGetCurrent, (&handle));
    if (!handle) {
        return LANEWISE_FAIL(LANEWISE_DRIVER_ERROR, "This thread has no current CUDA context.\n"
                             "Call cudaSetDevice or cuCtxSetCurrent in it first.");
    }
    LANEWISE_CUDA(cuCtxGetId, (handle, &context));
    if ((*found = lanewise_known(context))) return LANEWISE_OK;
    pthread_mutex_lock(&lanewise_devices_lock);
    if (!(*found = lanewise_known(context))) status = lanewise_add_device(context, found);
    pthread_mutex_unlock(&lanewise_devices_lock);
    return status;
}

/* Runs `step` under the lock. It may load and allocate, even while a stream is being captured. */
static int lanewise_set_up(int (*step)(lanewise_call *, int), lanewise_call *call, int index) {
    int status, mode = LANEWISE_CUDA_RELAXED_CAPTURE;
    LANEWISE_CUDA(cuThreadExchangeStreamCaptureMode, (&mode));
    pthread_mutex_lock(&call->device->lock);
    status = step(call, index);
    pthread_mutex_unlock(&call->device->lock);
    lanewise_cuda.call_cuThreadExchangeStreamCaptureMode(&mode);
    return status;
}

/* Not on the default stream, which would wait for the others, and ruin a capture. */
static int lanewise_write(lanewise_device *own, int64_t address, const void *content, size_t bytes) {
    if (!own->stream) LANEWISE_CUDA(cuStreamCreate, (&own->stream, LANEWISE_CUDA_NON_BLOCKING));
    LANEWISE_CUDA(cuMemcpyHtoDAsync_v2, (address, content, bytes, own->stream));
    return LANEWISE_CHECKED(cuStreamSynchronize, (own->stream));
}

static int lanewise_read(lanewise_device *own, int64_t *words, int64_t address, int64_t count) {
    LANEWISE_CUDA(cuMemcpyDtoHAsync_v2, (words, address, 8 * (size_t)count, own->stream));
    return LANEWISE_CHECKED(cuStreamSynchronize, (own->stream));
}

/* Unless `field` has it already, allocates `room` bytes that start with `content`. */
static int lanewise_provide(
    lanewise_device *own, int64_t *field, size_t room, const void *content, size_t bytes) {
    int64_t address;
    int status;
    if (*field) return LANEWISE_OK;
    LANEWISE_CUDA(cuMemAlloc_v2, (&address, room));
    status = lanewise_write(own, address, content, bytes);
    if (status) lanewise_cuda.call_cuMemFree_v2(address);
    else LANEWISE_PUBLISH(*field, address);
    return status;
}

static int lanewise_open_faults(lanewise_device *own) {
    int64_t start[LANEWISE_FAULT_SITE] = {0};
    if (!own->doorbell) {
        void *word;
        LANEWISE_CUDA(cuMemHostAlloc, (&word, 8, LANEWISE_CUDA_PORTABLE_AND_MAPPED));
        *(int64_t *)word = 0;
        LANEWISE_PUBLISH(own->doorbell, (int64_t *)word);
    }
    LANEWISE_CUDA(cuMemHostGetDevicePointer_v2, (&start[LANEWISE_DOORBELL], own->doorbell, 0));
    return lanewise_provide(own, &own->faults, 8 * LANEWISE_FAULT_WORDS, start, sizeof start);
}

static int lanewise_load_module(const lanewise_program *program, lanewise_kernel *kernel) {
    char log[2048] = "";
    int status, code, options[4] = {LANEWISE_CUDA_ERROR_LOG, LANEWISE_CUDA_ERROR_LOG_SIZE,
                                    LANEWISE_CUDA_LINE_INFO, LANEWISE_CUDA_OPTIMIZATION_LEVEL};
    void *module, *values[4] = {log, (void *)sizeof log, (void *)(intptr_t)program->has_line_info,
                                (void *)(intptr_t)program->level};
    code = lanewise_cuda.call_cuModuleLoadDataEx(
        &module, program->code, program->level < 0 ? 3 : 4, options, values);
    kernel->refusal = code;
    kernel->module = code ? NULL : module;
    status = lanewise_check("cuModuleLoadDataEx", code);
    if (status && *log) lanewise_say("\n%s", log);
    return status;
}

static int lanewise_load(lanewise_call *call, int number) {
    static const char zeros[LANEWISE_SPARE_BYTES] = {0};
    const lanewise_program *program = &lanewise_programs[number];
    lanewise_device *own = call->device;
    lanewise_kernel *kernel = &own->kernels[number];
    int linked, frame;
    size_t stack;
    if (kernel->is_ready) return LANEWISE_OK;
    if (!kernel->module) LANEWISE_TRY(lanewise_load_module(program, kernel));
    LANEWISE_CUDA(cuModuleGetFunction, (&kernel->function, kernel->module, program->symbol));
#define LANEWISE_ASK_KERNEL(answer, name) \
    LANEWISE_CUDA(cuFuncGetAttribute, (&answer, LANEWISE_CUDA_##name, kernel->function))
    LANEWISE_ASK_KERNEL(linked, STATIC_SHARED);
    LANEWISE_ASK_KERNEL(kernel->most_threads, MOST_THREADS);
    LANEWISE_CUDA(cuFuncSetAttribute,
                  (kernel->function, LANEWISE_CUDA_MAX_DYNAMIC_SHARED, own->shared_bytes - linked));
    kernel->most_shared = own->shared_bytes - linked - (int)program->shared_bytes;
    if (program->stack_bytes) {
        LANEWISE_ASK_KERNEL(frame, LOCAL_BYTES);
        LANEWISE_CUDA(cuCtxGetLimit, (&stack, LANEWISE_CUDA_STACK_LIMIT));
        if (stack < (size_t)(frame + program->stack_bytes)) {
            stack = (size_t)(frame + program->stack_bytes);
            LANEWISE_CUDA(cuCtxSetLimit, (LANEWISE_CUDA_STACK_LIMIT, stack));
        }
    }
    if (program->reports) LANEWISE_TRY(lanewise_open_faults(own));
    if (program->prints) {
        LANEWISE_TRY(lanewise_provide(own, &own->output, 8 * LANEWISE_OUTPUT_ALLOCATION, zeros, 8));
    }
    if (program->map_plans) {
        LANEWISE_TRY(lanewise_provide(own, &own->spare, sizeof zeros, zeros, sizeof zeros));
    }
    LANEWISE_PUBLISH(kernel->is_ready, 1);
    return LANEWISE_OK;
}

/* Takes the best image that the chip runs and the driver loads. Says why each other will not do. */
static int lanewise_choose_image(lanewise_call *call, int number) {
    const lanewise_function *function = call->function;
    lanewise_device *own = call->device;
    char reasons[2048] = "";
    int position;
    for (position = 0; position < function->plan_count; position++) {
        const lanewise_plan *plan = &function->plans[position];
        const char *reason = "is for other chips";
        size_t used = strlen(reasons);
        int fits = plan->oldest_chip <= own->chip && own->chip <= plan->newest_chip;
        if (fits && plan->shared_bytes > own->shared_bytes) {
            reason = "needs more shared memory";
        } else if (fits) {
            int first = plan->launch_count ? (int)plan->launches->by_grid->programs[0] : -1;
            int status = first < 0 ? 0 : lanewise_load(call, first);
            int code = status ? own->kernels[first].refusal : 0;
            if (!status) LANEWISE_PUBLISH(own->plans[number], plan);
            if (code != LANEWISE_CUDA_INVALID_IMAGE && code != LANEWISE_CUDA_NO_BINARY_FOR_GPU &&
                code != LANEWISE_CUDA_UNSUPPORTED_PTX) {
                return status;
            }
            reason = "needs a newer driver";
        }
        snprintf(reasons + used, sizeof reasons - used, "\n  %s %s", plan->image, reason);
    }
    return LANEWISE_FAIL(LANEWISE_UNSUPPORTED_DEVICE,
                         "%s has no image that runs on device %d, which is sm_%d:%s\n"
                         "Export it with a --target for that chip. `lanewise targets` lists them.",
                         function->name, own->device, own->chip, reasons);
}

static int lanewise_collect(lanewise_call *call, int unused) {
    lanewise_device *own = call->device;
    int64_t channel[LANEWISE_FAULT_WORDS], requested = 0, zero = 0;
    (void)unused;
    if (!LANEWISE_READ(*own->doorbell)) return LANEWISE_OK;
    LANEWISE_CUDA(cuCtxSynchronize, ());
    LANEWISE_PUBLISH(*own->doorbell, 0);
    if (own->output) LANEWISE_TRY(lanewise_read(own, &requested, own->output, 1));
    if (requested) {
        int64_t most = LANEWISE_OUTPUT_ALLOCATION - 1, count = requested < most ? requested : most;
        int64_t *records = (int64_t *)malloc(8 * (size_t)count);
        int status = records ? lanewise_read(own, records, own->output + 8, count)
                             : LANEWISE_FAIL(LANEWISE_OUT_OF_MEMORY, "The host has no memory left.");
        if (!status) lanewise_print(requested, records);
        free(records);
        LANEWISE_TRY(status);
        LANEWISE_TRY(lanewise_write(own, own->output, &zero, sizeof zero));
    }
    LANEWISE_TRY(lanewise_read(own, channel, own->faults, LANEWISE_FAULT_WORDS));
    if (channel[LANEWISE_CLAIMED]) {
        LANEWISE_TRY(lanewise_write(own, own->faults + 8 * LANEWISE_CLAIMED, &zero, sizeof zero));
    }
    return lanewise_fault(channel);
}

/* Threads ring a doorbell in the host's memory, so this costs nothing until one has reported. */
static int lanewise_report(lanewise_call *call) {
    int64_t *doorbell = LANEWISE_READ(call->device->doorbell);
    if (!doorbell || !LANEWISE_READ(*doorbell) || lanewise_may_be_capturing(call->stream)) {
        return LANEWISE_OK;
    }
    return lanewise_set_up(lanewise_collect, call, 0);
}

static int lanewise_open(lanewise_call *call) {
    int number = call->function->number;
    LANEWISE_TRY(lanewise_current(&call->device));
    if (!LANEWISE_READ(call->device->plans[number])) {
        LANEWISE_TRY(lanewise_set_up(lanewise_choose_image, call, number));
    }
    call->plan = LANEWISE_READ(call->device->plans[number]);
    return lanewise_report(call);
}

static int lanewise_synchronize(void *stream) {
    lanewise_call call;
    memset(&call, 0, sizeof call);
    call.stream = stream;
    LANEWISE_TRY(lanewise_current(&call.device));
    LANEWISE_CUDA(cuStreamSynchronize, (stream));
    return lanewise_report(&call);
}

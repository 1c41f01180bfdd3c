/* The processor as a device. A large launch starts threads of its own and ends them, so nothing
 * outlives a call, and neither fork nor dlclose needs any care. */

#include <sched.h>
#include <unistd.h>

typedef struct {
    int64_t (*run)(int64_t record, int64_t part, int64_t parts);
    int64_t cost;
    int prints, is_cooperative;
} lanewise_program;

static const lanewise_program lanewise_programs[] = LANEWISE_PROGRAMS;
static const struct {
    int64_t number;
    const char *text;
} lanewise_outcomes[] = LANEWISE_OUTCOMES;

#define LANEWISE_MOST_THREADS 1024
#define LANEWISE_STACK_BYTES (8 << 20)

typedef struct {
    const lanewise_program *program;
    int64_t record, parts, next_part, outcome;
} lanewise_job;

static int lanewise_open(lanewise_call *call) {
    const char *missing = LANEWISE_MISSING_FEATURE;
    call->plan = call->function->plans;
    if (!missing) return LANEWISE_OK;
    return LANEWISE_FAIL(LANEWISE_UNSUPPORTED_DEVICE,
                         "%s was exported for a processor with %s, which this one lacks.\n"
                         "Export it on a machine like this one.", call->function->name, missing);
}

static int lanewise_synchronize(void *stream) {
    (void)stream;
    return LANEWISE_OK;
}

static int lanewise_check_address(lanewise_call *call, const char *name, int64_t address) {
    (void)call, (void)name, (void)address;
    return LANEWISE_OK;
}

static int lanewise_find_baked(lanewise_call *call, int index, int64_t *address) {
    (void)call;
    *address = LANEWISE_ADDRESS(lanewise_tables.baked[index].content);
    return LANEWISE_OK;
}

static int lanewise_take_scratch(lanewise_call *call, int64_t bytes) {
    void *start;
    if (posix_memalign(&start, 256, (size_t)bytes)) {
        return LANEWISE_FAIL(LANEWISE_OUT_OF_MEMORY, "%s: there is no room for %lld bytes.",
                             call->function->name, (long long)bytes);
    }
    call->scratch = LANEWISE_ADDRESS(start);
    return LANEWISE_OK;
}

static void lanewise_give_scratch(lanewise_call *call) { free((void *)(intptr_t)call->scratch); }

static int lanewise_zero(lanewise_call *call, int64_t start, int64_t bytes) {
    (void)call;
    memset((void *)(intptr_t)start, 0, (size_t)bytes);
    return LANEWISE_OK;
}

static int lanewise_move(lanewise_call *call, int64_t to, int64_t from, int64_t bytes) {
    (void)call;
    memcpy((void *)(intptr_t)to, (void *)(intptr_t)from, (size_t)bytes);
    return LANEWISE_OK;
}

static void *lanewise_work(void *address) {
    lanewise_job *job = (lanewise_job *)address;
    int64_t part, outcome;
    while ((part = __atomic_fetch_add(&job->next_part, 1, __ATOMIC_RELAXED)) < job->parts) {
        outcome = job->program->run(job->record, part, job->parts);
        if (outcome) __atomic_store_n(&job->outcome, outcome, __ATOMIC_RELAXED);
    }
    return NULL;
}

/* Each has at least as much work as is worth starting a thread for. */
static int lanewise_thread_count(const lanewise_program *program, const int64_t *words) {
    const int64_t *extent = words + LANEWISE_EXTENT;
    double work = (double)extent[0] * (double)extent[1] * (double)extent[2] * (double)program->cost;
    const char *setting;
    long cores;
    if (work < 2.0 * LANEWISE_WORTH_SHARING || program->is_cooperative) return 1;
    setting = getenv("LANEWISE_CPU_THREADS");
    cores = setting ? atol(setting) : 0;
#ifdef CPU_COUNT
    if (cores < 1) {
        cpu_set_t allowed;
        if (!sched_getaffinity(0, sizeof allowed, &allowed)) cores = CPU_COUNT(&allowed);
    }
#endif
    if (cores < 1) cores = sysconf(_SC_NPROCESSORS_ONLN);
    if (cores > LANEWISE_MOST_THREADS) cores = LANEWISE_MOST_THREADS;
    work /= LANEWISE_WORTH_SHARING;
    return cores < 1 ? 1 : work < (double)cores ? (int)work : (int)cores;
}

/* The caller works too, so a helper that cannot be started is not missed. */
static int64_t lanewise_share(const lanewise_program *program, int64_t *words) {
    int started = 0, count = lanewise_thread_count(program, words);
    lanewise_job job = {program, LANEWISE_ADDRESS(words), LANEWISE_PARTS_PER_THREAD * count, 0, 0};
    pthread_t helpers[LANEWISE_MOST_THREADS];
    pthread_attr_t settings;
    if (count == 1 || pthread_attr_init(&settings)) return program->run(job.record, 0, 1);
    pthread_attr_setstacksize(&settings, LANEWISE_STACK_BYTES);
    while (started < count - 1 && !pthread_create(&helpers[started], &settings, lanewise_work, &job)) {
        started++;
    }
    pthread_attr_destroy(&settings);
    lanewise_work(&job);
    while (started) pthread_join(helpers[--started], NULL);
    return job.outcome;
}

static int lanewise_run(lanewise_call *call, int64_t number, const lanewise_routine *routine,
                        int64_t *words, int64_t *refusal) {
    const lanewise_program *program = &lanewise_programs[number];
    int64_t faults[LANEWISE_FAULT_WORDS], doorbell, outcome, *output = NULL;
    size_t position;
    (void)routine, (void)refusal;
    faults[LANEWISE_DOORBELL] = LANEWISE_ADDRESS(&doorbell);
    faults[LANEWISE_CLAIMED] = 0;
    if (program->prints && !(output = (int64_t *)calloc(LANEWISE_OUTPUT_ALLOCATION, 8))) {
        return LANEWISE_FAIL(LANEWISE_OUT_OF_MEMORY, "%s: there is no room for what it prints.",
                             call->function->name);
    }
    words[LANEWISE_FAULTS] = LANEWISE_ADDRESS(faults);
    words[LANEWISE_OUTPUT] = LANEWISE_ADDRESS(output);
    outcome = lanewise_share(program, words);
    if (output) lanewise_print(output[0], output + 1);
    free(output);
    LANEWISE_TRY(lanewise_fault(faults));
    for (position = 0; position < sizeof lanewise_outcomes / sizeof *lanewise_outcomes; position++) {
        if (lanewise_outcomes[position].number != outcome) continue;
        return LANEWISE_FAIL(LANEWISE_KERNEL_FAULT, "%s: %s", call->function->name,
                             lanewise_outcomes[position].text);
    }
    return LANEWISE_OK;
}

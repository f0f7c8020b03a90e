/* Random one-sided calls on random datatypes, with every element checked.
 *
 *   mpi_one_sided SEED [EPOCHS [LARGEST]]
 *
 * Each window has one slice for each origin, and each call of an epoch has its own part of that slice. So an origin
 * knows what its slices must hold, and tells the targets after each epoch. One rank sleeps in each epoch, so that
 * calls to it have to queue. LARGEST is the most elements in one call. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Intel MPI's own TCP, which is the comparison, crashes from about 200 queued calls. */
enum { MOST_CALLS = 150, SPREAD = 4 };

enum Call { PUT, RPUT, GET, ACCUMULATE, RACCUMULATE, GET_ACCUMULATE, RGET_ACCUMULATE, CALLS };
enum Shape { PREDEFINED, CONTIGUOUS, VECTOR, INDEXED, BACKWARDS, SUBARRAY, RESIZED, DUPLICATE, SHIFTED,
             IN_BYTES, STRUCTURE, NESTED, WHOLE_ROWS, ROTATED, SHAPES };
enum Sync { FENCE, LOCK, LOCK_ALL, POST_START, SYNCS };

/* `count` of `type` cover the elements at `places`, in that order, within SPREAD times as many. */
struct Layout {
    MPI_Datatype type;
    int count;
    int *places;
};

/* What a call has fetched, and what it should have. */
struct Fetch {
    struct Layout layout;
    double *got, *wanted;
    int elements;
};

static int rank, ranks, slice, largest;
static uint64_t own_dice, shared_dice;
static long calls_made, derived_targets;
static MPI_Win window;

static int roll(uint64_t *dice, int sides)
{
    *dice = *dice * 6364136223846793005u + 1442695040888963407u;
    return (*dice >> 33) % sides;
}

static void fail(const char *what, int epoch, long index, double got, double wanted)
{
    printf("mpi_one_sided: rank %d, epoch %d: %s %ld is %.0f, not %.0f\n", rank, epoch, what, index, got, wanted);
    fflush(stdout);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static MPI_Datatype indexed(int elements, int backwards)
{
    int *lengths = calloc(elements, sizeof(int)), *starts = calloc(elements, sizeof(int)), blocks = 0;
    for (int done = 0, next = 0; done < elements; blocks++) {
        int length = 1 + roll(&own_dice, 1 + elements / 8);
        lengths[blocks] = length < elements - done ? length : elements - done;
        starts[blocks] = backwards ? SPREAD * elements - next - lengths[blocks] : next;
        next += lengths[blocks] + roll(&own_dice, 3);
        done += lengths[blocks];
    }
    MPI_Datatype type;
    MPI_Type_indexed(blocks, lengths, starts, MPI_DOUBLE, &type);
    free(lengths);
    free(starts);
    return type;
}

static struct Layout layout_of(enum Shape shape, int elements)
{
    struct Layout layout = {MPI_DOUBLE, 1, calloc(elements, sizeof(int))};
    int block = elements % 3 == 0 ? 3 : elements % 2 == 0 ? 2 : 1, rows = elements / block;
    switch (shape) {
    case CONTIGUOUS:
        MPI_Type_contiguous(block, MPI_DOUBLE, &layout.type);
        layout.count = rows;
        break;
    case VECTOR: MPI_Type_vector(rows, block, block + 1 + roll(&own_dice, 2), MPI_DOUBLE, &layout.type); break;
    case INDEXED: layout.type = indexed(elements, 0); break;
    case BACKWARDS: layout.type = indexed(elements, 1); break;
    case SUBARRAY:
        MPI_Type_create_subarray(2, (int[]){rows, block + 2}, (int[]){rows, block}, (int[]){0, 1}, MPI_ORDER_C,
                                 MPI_DOUBLE, &layout.type);
        break;
    case RESIZED:
        MPI_Type_create_resized(MPI_DOUBLE, 0, 2 * sizeof(double), &layout.type);
        layout.count = elements;
        break;
    case DUPLICATE:
        MPI_Type_dup(MPI_DOUBLE, &layout.type);
        layout.count = elements;
        break;
    case SHIFTED: MPI_Type_create_indexed_block(1, elements, (int[]){2}, MPI_DOUBLE, &layout.type); break;
    case IN_BYTES: MPI_Type_create_hvector(rows, block, (block + 1) * sizeof(double), MPI_DOUBLE, &layout.type); break;
    case STRUCTURE:
        MPI_Type_create_struct(elements > 1 ? 2 : 1, (int[]){1, elements - 1}, (MPI_Aint[]){0, 2 * sizeof(double)},
                               (MPI_Datatype[]){MPI_DOUBLE, MPI_DOUBLE}, &layout.type);
        break;
    case NESTED: {
        MPI_Datatype row;
        MPI_Type_contiguous(block, MPI_DOUBLE, &row);
        MPI_Type_vector(rows, 1, 1 + roll(&own_dice, 2), row, &layout.type);
        MPI_Type_free(&row);
        break;
    }
    case WHOLE_ROWS:
        MPI_Type_create_subarray(2, (int[]){rows + 1, block}, (int[]){rows, block}, (int[]){roll(&own_dice, 2), 0},
                                 MPI_ORDER_C, MPI_DOUBLE, &layout.type);
        break;
    case ROTATED: /* It has no gap, but is out of order. */
        MPI_Type_indexed(elements > 1 ? 2 : 1, (int[]){1, elements - 1}, (int[]){elements - 1, 0}, MPI_DOUBLE,
                         &layout.type);
        break;
    default: layout.count = elements;
    }
    if (layout.type != MPI_DOUBLE)
        MPI_Type_commit(&layout.type);

    /* Packing an array of its own indexes gives the type's places. */
    double *indexes = calloc(SPREAD * elements, sizeof(double)), *packed = calloc(elements, sizeof(double));
    int position = 0;
    for (int i = 0; i < SPREAD * elements; i++)
        indexes[i] = i;
    MPI_Pack(indexes, layout.count, layout.type, packed, elements * sizeof(double), &position, MPI_COMM_WORLD);
    for (int i = 0; i < elements; i++)
        layout.places[i] = packed[i];
    free(indexes);
    free(packed);
    return layout;
}

/* MPI lets a type be freed while a call that uses it is under way. */
static void free_type(struct Layout *layout)
{
    if (layout->type != MPI_DOUBLE)
        MPI_Type_free(&layout->type);
}

/* Makes one call on the part of our slice at `start`, and does the same to `model`. Returns the origin's buffer. */
static double *random_call(int target, int start, int elements, double *model, struct Fetch *fetch, MPI_Request *request)
{
    enum Call call = roll(&own_dice, CALLS);
    int has_request = call == RPUT || call == RACCUMULATE || call == RGET_ACCUMULATE;
    if (has_request && !request)
        call--;
    int fetches = call == GET || call == GET_ACCUMULATE || call == RGET_ACCUMULATE;
    MPI_Op operations[] = {MPI_SUM, MPI_REPLACE, MPI_MAX, MPI_NO_OP};
    MPI_Op op = call == GET ? MPI_NO_OP : call < GET ? MPI_REPLACE : operations[roll(&own_dice, fetches ? 4 : 3)];

    struct Layout from = layout_of(roll(&own_dice, SHAPES), elements), to = layout_of(roll(&own_dice, SHAPES), elements);
    /* On every fabric, Intel MPI says that a derived result type of MPI_Rget_accumulate is not committed. */
    enum Shape result = call == RGET_ACCUMULATE ? PREDEFINED : roll(&own_dice, SHAPES);
    double *source = calloc(SPREAD * elements, sizeof(double));
    *fetch = (struct Fetch){layout_of(result, elements), calloc(SPREAD * elements, sizeof(double)),
                            calloc(elements, sizeof(double)), fetches ? elements : 0};
    for (int i = 0; i < elements; i++) {
        double value = roll(&own_dice, 1 << 20), *place = &model[start + to.places[i]];
        source[from.places[i]] = value;
        fetch->wanted[i] = *place;
        if (op == MPI_SUM)
            *place += value;
        if (op == MPI_REPLACE || (op == MPI_MAX && value > *place))
            *place = value;
    }

#define ORIGIN source, from.count, from.type
#define RESULT fetch->got, fetch->layout.count, fetch->layout.type
#define TARGET target, (MPI_Aint)rank * slice + start, to.count, to.type
    switch (call) {
    case PUT: MPI_Put(ORIGIN, TARGET, window); break;
    case RPUT: MPI_Rput(ORIGIN, TARGET, window, request); break;
    case GET: MPI_Get(RESULT, TARGET, window); break;
    case ACCUMULATE: MPI_Accumulate(ORIGIN, TARGET, op, window); break;
    case RACCUMULATE: MPI_Raccumulate(ORIGIN, TARGET, op, window, request); break;
    case GET_ACCUMULATE: MPI_Get_accumulate(ORIGIN, RESULT, TARGET, op, window); break;
    default: MPI_Rget_accumulate(ORIGIN, RESULT, TARGET, op, window, request);
    }
    calls_made++;
    derived_targets += to.type != MPI_DOUBLE;
    free_type(&from);
    free_type(&to);
    free_type(&fetch->layout);
    free(from.places);
    free(to.places);
    return source;
}

static void synchronise(enum Sync sync, int opens, MPI_Group everyone)
{
    switch (sync) {
    case FENCE: MPI_Win_fence(0, window); break;
    case LOCK:
        for (int target = 0; target < ranks; target++)
            opens ? MPI_Win_lock(MPI_LOCK_SHARED, target, 0, window) : MPI_Win_unlock(target, window);
        break;
    case LOCK_ALL: opens ? MPI_Win_lock_all(0, window) : MPI_Win_unlock_all(window); break;
    default:
        opens ? MPI_Win_post(everyone, 0, window) : MPI_Win_complete(window);
        opens ? MPI_Win_start(everyone, 0, window) : MPI_Win_wait(window);
    }
}

static void run_epoch(int epoch, double *models, MPI_Group everyone)
{
    static struct Fetch fetches[MOST_CALLS];
    static double *sources[MOST_CALLS];
    static MPI_Request requests[MOST_CALLS];
    enum Sync sync = roll(&shared_dice, SYNCS);
    int sleeper = roll(&shared_dice, ranks), limits[] = {4, 64, 2000, 20000, largest};
    int limit = limits[roll(&shared_dice, 5)], passive = sync == LOCK || sync == LOCK_ALL, made = 0;
    int *used = calloc(ranks, sizeof(int));

    synchronise(sync, 1, everyone);
    if (rank == sleeper)
        usleep(30000);
    for (; made < MOST_CALLS; made++) {
        int target = roll(&own_dice, 2) ? sleeper : roll(&own_dice, ranks);
        int elements = 1 + roll(&own_dice, limit < largest ? limit : largest);
        if (used[target] + SPREAD * elements > slice)
            break;
        requests[made] = MPI_REQUEST_NULL;
        sources[made] = random_call(target, used[target], elements, models + (long)target * slice, &fetches[made],
                                    passive ? &requests[made] : NULL);
        used[target] += SPREAD * elements;
    }
    for (int i = 0; i < made; i++)
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    synchronise(sync, 0, everyone);
    if (sync == FENCE)
        MPI_Win_fence(MPI_MODE_NOSUCCEED, window);

    for (struct Fetch *fetch = fetches; fetch < fetches + made; fetch++) {
        for (int i = 0; i < fetch->elements; i++)
            if (fetch->got[fetch->layout.places[i]] != fetch->wanted[i])
                fail("fetched element", epoch, i, fetch->got[fetch->layout.places[i]], fetch->wanted[i]);
        free(fetch->layout.places);
        free(fetch->got);
        free(fetch->wanted);
        free(sources[fetch - fetches]);
    }
    free(used);
}

/* Long fetches queue for a rank that sleeps, each with an accumulate behind it that it must not see. */
static void fetch_long_arrays(int own_unit, int targets_unit)
{
    enum { FETCHES = 12, ELEMENTS = 90001, START = 21 };
    int target = (rank + 1) % ranks;
    double *memory, *got = calloc(FETCHES * ELEMENTS, sizeof(double)), one = 1;
    MPI_Aint first = START * sizeof(double) / targets_unit;
    MPI_Win_allocate((START + ELEMENTS) * sizeof(double), own_unit, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &window);
    for (int i = 0; i < ELEMENTS; i++)
        memory[START + i] = i;
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
    if (rank == 0)
        usleep(30000);
    for (int round = 0; round < FETCHES; round++) {
        MPI_Get_accumulate(NULL, 0, MPI_DOUBLE, got + round * ELEMENTS, ELEMENTS, MPI_DOUBLE, target, first, ELEMENTS,
                           MPI_DOUBLE, MPI_NO_OP, window);
        MPI_Accumulate(&one, 1, MPI_DOUBLE, target, first, 1, MPI_DOUBLE, MPI_SUM, window);
    }
    MPI_Win_unlock_all(window);
    for (int i = 0; i < FETCHES * ELEMENTS; i++) {
        double wanted = i % ELEMENTS ? i % ELEMENTS : i / ELEMENTS;
        if (got[i] != wanted)
            fail("a long fetch's element", -1, i, got[i], wanted);
    }
    MPI_Win_free(&window);
    free(got);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int seed = argc > 1 ? atoi(argv[1]) : 1, epochs = argc > 2 ? atoi(argv[2]) : 20;
    largest = argc > 3 ? atoi(argv[3]) : 100000;
    slice = 8 * SPREAD * largest;
    shared_dice = seed;
    own_dice = seed + 1000003u * (rank + 1);

    long all = (long)ranks * slice;
    double *memory = calloc(all, sizeof(double)), *models = calloc(all, sizeof(double));
    double *wanted = calloc(all, sizeof(double));
    MPI_Group everyone;
    MPI_Comm_group(MPI_COMM_WORLD, &everyone);
    MPI_Win_create(memory, all * sizeof(double), sizeof(double), MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    for (int epoch = 0; epoch < epochs; epoch++) {
        run_epoch(epoch, models, everyone);
        MPI_Alltoall(models, slice, MPI_DOUBLE, wanted, slice, MPI_DOUBLE, MPI_COMM_WORLD);
        for (long i = 0; i < all; i++)
            if (memory[i] != wanted[i])
                fail("the window's element", epoch, i, memory[i], wanted[i]);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    MPI_Win_free(&window);
    fetch_long_arrays(1, 1);
    fetch_long_arrays(24, 24);
    fetch_long_arrays(rank % 2 ? 4 : 8, (rank + 1) % ranks % 2 ? 4 : 8);
    if (rank == 0)
        printf("mpi_one_sided: passed on %d ranks; rank 0 made %ld calls, %ld with a derived target\n", ranks,
               calls_made, derived_targets);
    return MPI_Finalize();
}

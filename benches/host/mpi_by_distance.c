/* An 8-byte MPI ping-pong, sorted by how far apart the two cores were. A virtual machine's cores move about on their
 * host, and a cache line takes ten times as long between two dies as within one.
 *
 *   mpi_by_distance SECONDS [bare]
 *
 * Prints a line for "near" and for "far", if it found them so: the median nanoseconds one way of a cache line, and of
 * the message. */
#include "bare_provider.h"
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PROBES = 300, WARM_UP = 200, ROUNDS = 2000, NEAR_NS = 100, FAR_NS = 200, PAUSE_US = 1000 };
enum { MIN_SAMPLES = 20, MAX_SAMPLES = 1 << 16 };

static int rank;
/* One of each for each rank. */
static struct {
	struct { _Alignas(128) volatile long count; } counters[2];
	struct bare_ring rings[2];
} *shared;
static struct samples { int count; double line[MAX_SAMPLES], message[MAX_SAMPLES]; } near, far;

static void share_memory(void)
{
	char name[64];
	int first = getpid();

	MPI_Bcast(&first, 1, MPI_INT, 0, MPI_COMM_WORLD);
	snprintf(name, sizeof name, "/mpi_by_distance.%d", first);
	int file = shm_open(name, O_RDWR | O_CREAT, 0600);
	shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
	if (shared == MAP_FAILED || ftruncate(file, sizeof *shared)) {
		perror(name);
		MPI_Abort(MPI_COMM_WORLD, 1);
	}
	MPI_Barrier(MPI_COMM_WORLD);
	shm_unlink(name);
}

static void bounce_line(void)
{
	long next = shared->counters[rank].count + 1;
	if (rank == 0)
		shared->counters[0].count = next;
	while (shared->counters[!rank].count != next)
		;
	if (rank == 1)
		shared->counters[1].count = next;
}

static void bounce_message(void)
{
	static char message[8];
	if (rank == 0)
		MPI_Send(message, sizeof message, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
	MPI_Recv(message, sizeof message, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	if (rank == 1)
		MPI_Send(message, sizeof message, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
}

static double nanoseconds_one_way(void (*bounce)(void), int rounds)
{
	double start = MPI_Wtime();
	for (int round = 0; round < rounds; round++)
		bounce();
	return (MPI_Wtime() - start) * 1e9 / rounds / 2;
}

static void take_sample(void)
{
	nanoseconds_one_way(bounce_message, WARM_UP);
	double before = nanoseconds_one_way(bounce_line, PROBES);
	double message = nanoseconds_one_way(bounce_message, ROUNDS);
	double after = nanoseconds_one_way(bounce_line, PROBES);
	struct samples *kind = before < NEAR_NS && after < NEAR_NS ? &near : before > FAR_NS && after > FAR_NS ? &far : NULL;
	if (kind && kind->count < MAX_SAMPLES) {
		kind->line[kind->count] = after;
		kind->message[kind->count++] = message;
	}
	/* A core that sleeps may be moved, and near ones are the rarer. */
	if (kind != &near)
		usleep(PAUSE_US);
}

static int ascending(const void *one, const void *other)
{
	return (*(const double *)one > *(const double *)other) - (*(const double *)one < *(const double *)other);
}

static void print(const char *name, struct samples *kind)
{
	qsort(kind->line, kind->count, sizeof(double), ascending);
	qsort(kind->message, kind->count, sizeof(double), ascending);
	if (kind->count >= MIN_SAMPLES)
		printf("%s %.0f %.0f\n", name, kind->line[kind->count / 2], kind->message[kind->count / 2]);
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	share_memory();
	if (argc > 2)
		bare_start(shared->rings, rank);
	double end = MPI_Wtime() + (argc > 1 ? atof(argv[1]) : 1);
	for (int more = 1; more; MPI_Bcast(&more, 1, MPI_INT, 0, MPI_COMM_WORLD)) {
		take_sample();
		more = MPI_Wtime() < end;
	}
	bare_stop();
	if (rank == 0) {
		print("near", &near);
		print("far", &far);
	}
	return MPI_Finalize();
}

/* An 8-byte MPI ping-pong, sorted by how far apart the two cores were. A virtual machine's cores move about on their
 * host, and a cache line takes ten times as long between two dies as within one.
 *
 *   mpi_by_distance SECONDS
 *
 * Prints a line for "near" and for "far": the number of samples, a cache line's nanoseconds one way, and the
 * message's, at the lower quartile and at the median. */
#include <fcntl.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PROBES = 300, WARM_UP = 200, ROUNDS = 2000, MAX_SAMPLES = 1 << 16, NEAR_NS = 100, FAR_NS = 200, PAUSE_US = 1000 };

static int rank;
/* One for each rank, in lines of their own. */
static struct { _Alignas(128) volatile long count; } *counters;
static struct samples { int count; double line[MAX_SAMPLES], message[MAX_SAMPLES]; } near, far;

static void share_counters(void)
{
	char name[64];
	int first = getpid();

	MPI_Bcast(&first, 1, MPI_INT, 0, MPI_COMM_WORLD);
	snprintf(name, sizeof name, "/mpi_by_distance.%d", first);
	int file = shm_open(name, O_RDWR | O_CREAT, 0600);
	counters = mmap(NULL, 2 * sizeof *counters, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
	if (counters == MAP_FAILED || ftruncate(file, 2 * sizeof *counters)) {
		perror(name);
		MPI_Abort(MPI_COMM_WORLD, 1);
	}
	MPI_Barrier(MPI_COMM_WORLD);
	shm_unlink(name);
}

static void bounce_line(void)
{
	long next = counters[rank].count + 1;
	if (rank == 0)
		counters[0].count = next;
	while (counters[!rank].count != next)
		;
	if (rank == 1)
		counters[1].count = next;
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
	printf("%s %d %.0f %.0f %.0f\n", name, kind->count, kind->line[kind->count / 2], kind->message[kind->count / 4],
	       kind->message[kind->count / 2]);
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	share_counters();
	double end = MPI_Wtime() + (argc > 1 ? atof(argv[1]) : 1);
	for (int more = 1; more; MPI_Bcast(&more, 1, MPI_INT, 0, MPI_COMM_WORLD)) {
		take_sample();
		more = MPI_Wtime() < end;
	}
	if (rank == 0) {
		print("near", &near);
		print("far", &far);
	}
	return MPI_Finalize();
}

/* An MPI job that checks every byte that it moves, and the bytes on each side of every receive buffer.
 *
 *   mpi_check [--quick] [--no-read-only]
 *
 * --quick uses fewer and smaller messages, for an emulated machine. --no-read-only is for jobs with a rank on OFED,
 * which hangs when it sends from read-only memory.
 *
 * Rank 0 prints "mpi_check: passed on N ranks". The first wrong byte aborts the job. */
#define _GNU_SOURCE
#include <mpi.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef _WIN32
#include <windows.h>
#else
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
#endif

enum { GUARD = 64, GUARD_BYTE = 0xa5, RENDEZVOUS = 300001 };

/* These straddle Intel MPI's thresholds: inline, a receive buffer, a datagram, a ring slot, rendezvous. */
static const int quick_sizes[] = {0, 1, 65, 273, 2049, 8385, 20001, 100003, RENDEZVOUS};
static const int full_sizes[] = {0,    1,    2,    3,     7,     63,     64,     65,     199,     201,    271,
				 273,  1023, 2047, 2049,  4095,  4097,   8383,   8384,   8385,    16769,  20001,
				 32769, 65535, 65537, 100003, 262143, 262145, 524287, 1048577, 3145739, 6291469};

static int rank, ranks, next, previous, quick, size_count;
static const int *sizes;
static const char *stage;

static void fail(const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	fprintf(stderr, "mpi_check: FAILED on rank %d in %s: ", rank, stage);
	vfprintf(stderr, format, arguments);
	fputc('\n', stderr);
	va_end(arguments);
	MPI_Abort(MPI_COMM_WORLD, 1);
	exit(1);
}

/* Differs with the sender, the message and the offset, so that stale or displaced data is caught. */
static uint8_t pattern(int sender, int message, size_t offset)
{
	return ((uint32_t)offset + 7919u * sender + 104729u * message) * 2654435761u >> 24;
}

static void fill(uint8_t *bytes, size_t length, int sender, int message)
{
	for (size_t i = 0; i < length; i++)
		bytes[i] = pattern(sender, message, i);
}

static size_t first_wrong(const uint8_t *bytes, size_t length, int sender, int message)
{
	size_t i = 0;
	while (i < length && bytes[i] == pattern(sender, message, i))
		i++;
	return i;
}

static void verify(const uint8_t *bytes, size_t length, int sender, int message)
{
	size_t at = first_wrong(bytes, length, sender, message);
	if (at < length)
		fail("byte %zu of %zu from rank %d is %#x, not %#x", at, length, sender, bytes[at],
		     pattern(sender, message, at));
}

static uint8_t *allocate(size_t length)
{
	uint8_t *bytes = malloc(length + 1);
	if (!bytes)
		fail("no memory for %zu bytes", length);
	return memset(bytes, GUARD_BYTE, length);
}

/* Passes `out` to the next rank and checks the previous one's. `room` holds length + 2 * GUARD bytes. */
static void shift(const uint8_t *out, uint8_t *room, int length, int message)
{
	MPI_Status status;
	int received;
	memset(room, GUARD_BYTE, length + 2 * GUARD);
	MPI_Sendrecv(out, length, MPI_BYTE, next, 1, room + GUARD, length, MPI_BYTE, previous, 1, MPI_COMM_WORLD,
		     &status);
	MPI_Get_count(&status, MPI_BYTE, &received);
	if (received != length)
		fail("%d bytes arrived, not %d", received, length);
	verify(room + GUARD, length, previous, message);
	for (int i = 0; i < GUARD; i++)
		if (room[i] != GUARD_BYTE || room[GUARD + length + i] != GUARD_BYTE)
			fail("a message of %d bytes wrote outside its buffer", length);
}

/* Fresh buffers each time, so that a registration cache sees addresses freed and used again. */
static void shift_from_heap(int length, int skew, int message)
{
	uint8_t *out = allocate(length + skew), *room = allocate(length + 2 * GUARD + 3 * skew);
	fill(out + skew, length, rank, message);
	shift(out + skew, room + 3 * skew, length, message);
	free(out);
	free(room);
}

static void heap_buffers(void)
{
	for (int skew = quick; skew < 2; skew++)
		for (int i = 0; i < size_count; i++)
			shift_from_heap(sizes[i], skew, 100 * skew + i);
}

static void stack_buffers(void)
{
	uint8_t out[RENDEZVOUS + 1], room[RENDEZVOUS + 2 * GUARD + 5];
	for (int length = RENDEZVOUS; length; length /= 37) {
		fill(out + 1, length, rank, length);
		shift(out + 1, room + 5, length, length);
	}
}

static void read_only_buffers(void)
{
	uint8_t *room = allocate(RENDEZVOUS + 2 * GUARD);
#ifdef _WIN32
	uint8_t *out = VirtualAlloc(NULL, RENDEZVOUS, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
	if (!out)
		fail("VirtualAlloc failed");
	fill(out, RENDEZVOUS, rank, 7);
	if (!VirtualProtect(out, RENDEZVOUS, PAGE_READONLY, &(DWORD){ 0 }))
		fail("VirtualProtect failed");
#else
	uint8_t *out = mmap(NULL, RENDEZVOUS, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (out == MAP_FAILED)
		fail("mmap failed");
	fill(out, RENDEZVOUS, rank, 7);
	if (mprotect(out, RENDEZVOUS, PROT_READ))
		fail("mprotect failed");
#endif
	shift(out, room, 1001, 7);
	shift(out, room, RENDEZVOUS, 7);
#ifdef _WIN32
	VirtualFree(out, 0, MEM_RELEASE);
#else
	munmap(out, RENDEZVOUS);
#endif
	free(room);
}

/* Enough messages in flight to wrap the rings and exhaust the credits, sent before any receive is posted. */
static void flood(void)
{
	enum { SLOT = 9001 };
	int count = quick ? 60 : 1000;
	uint8_t *out = allocate((size_t)count * SLOT), *in = allocate(SLOT);
	MPI_Request *requests = (MPI_Request *)allocate(count * sizeof *requests);
	for (int i = 0; i < count; i++) {
		fill(out + i * SLOT, i * 613 % SLOT, rank, i);
		MPI_Isend(out + i * SLOT, i * 613 % SLOT, MPI_BYTE, next, 2, MPI_COMM_WORLD, &requests[i]);
	}
	for (int i = 0; i < count; i++) {
		MPI_Recv(in, SLOT, MPI_BYTE, MPI_ANY_SOURCE, 2, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		verify(in, i * 613 % SLOT, previous, i);
	}
	for (int i = 0; i < count; i++)
		MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
	free(requests);
	free(out);
	free(in);
}

static void collectives_of(int length)
{
	uint8_t *out = allocate((size_t)length * ranks), *in = allocate((size_t)length * ranks);
	int root = length % ranks, words = length / sizeof(uint32_t);

	fill(in, length, rank, 1);
	MPI_Bcast(in, length, MPI_BYTE, root, MPI_COMM_WORLD);
	verify(in, length, root, 1);

	fill(out, length, rank, 2);
	MPI_Allgather(out, length, MPI_BYTE, in, length, MPI_BYTE, MPI_COMM_WORLD);
	for (int peer = 0; peer < ranks; peer++) {
		verify(in + (size_t)peer * length, length, peer, 2);
		fill(out + (size_t)peer * length, length, rank, 3 + peer);
	}
	MPI_Alltoall(out, length, MPI_BYTE, in, length, MPI_BYTE, MPI_COMM_WORLD);
	for (int peer = 0; peer < ranks; peer++)
		verify(in + (size_t)peer * length, length, peer, 3 + rank);

	uint32_t *terms = (uint32_t *)out, *sums = (uint32_t *)in;
	for (int i = 0; i < words; i++)
		terms[i] = (rank + 1u) * (i + 1u);
	MPI_Allreduce(terms, sums, words, MPI_UINT32_T, MPI_SUM, MPI_COMM_WORLD);
	for (int i = 0; i < words; i++)
		if (sums[i] != ranks * (ranks + 1u) / 2 * (i + 1u))
			fail("sum %d of %d is %u", i, words, sums[i]);
	free(out);
	free(in);
}

static void collectives(void)
{
	for (int length = quick ? 20011 : 1048583; length; length /= quick ? 150 : 11)
		collectives_of(length);
}

static void one_sided(void)
{
	int most = quick ? RENDEZVOUS : 2097169, one = 1, ticket = -1, tickets, counter = 0;
	uint8_t *exposed = allocate(most + 1), *local = allocate(most);
	MPI_Win window;

	MPI_Win_create(exposed, most + 1, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
	for (int length = most; length; length /= quick ? 300 : 13) {
		fill(local, length, rank, length);
		MPI_Win_fence(0, window);
		MPI_Put(local, length, MPI_BYTE, next, 1, length, MPI_BYTE, window);
		MPI_Win_fence(0, window);
		verify(exposed + 1, length, previous, length);
		memset(local, 0, length);
		MPI_Get(local, length, MPI_BYTE, next, 1, length, MPI_BYTE, window);
		MPI_Win_fence(0, window);
		verify(local, length, rank, length);
	}
	MPI_Win_free(&window);

	MPI_Win_create(&counter, sizeof counter, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
	MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
	MPI_Fetch_and_op(&one, &ticket, MPI_INT, 0, 0, MPI_SUM, window);
	MPI_Win_unlock(0, window);
	MPI_Allreduce(&ticket, &tickets, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	MPI_Win_free(&window);
	if (tickets != ranks * (ranks - 1) / 2 || (rank == 0 && counter != ranks))
		fail("the tickets sum to %d and the counter is %d", tickets, counter);
	free(exposed);
	free(local);
}

#ifndef _WIN32
/* A child must see a buffer that has been sent from, and the parent must go on as if nothing happened. */
static void forking(void)
{
	uint8_t *out = allocate(RENDEZVOUS), *room = allocate(RENDEZVOUS + 2 * GUARD);
	int gate[2], status;
	char token;

	fill(out, RENDEZVOUS, rank, 1);
	shift(out, room, RENDEZVOUS, 1);
	if (pipe(gate))
		fail("pipe failed");
	pid_t child = fork();
	if (child == 0) {
		close(gate[1]);
		_exit(read(gate[0], &token, 1) != 0 || first_wrong(out, RENDEZVOUS, rank, 1) < RENDEZVOUS ||
		      first_wrong(room + GUARD, RENDEZVOUS, previous, 1) < RENDEZVOUS);
	}
	fill(out, RENDEZVOUS, rank, 2);
	shift(out, room, 100, 2);
	shift(out, room, RENDEZVOUS, 2);
	close(gate[0]);
	close(gate[1]);
	if (child < 0 || waitpid(child, &status, 0) != child || status != 0)
		fail("the child did not see the memory as it was at the fork");
	if (system("true") != 0)
		fail("system() failed");
	shift_from_heap(5001, 1, 3);
	free(out);
	free(room);
}
#endif

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} stages[] = {
		{"heap buffers", heap_buffers}, {"stack buffers", stack_buffers}, {"flood", flood},
		{"collectives", collectives},   {"one-sided", one_sided},
#ifndef _WIN32
		{"fork", forking},
#endif
		{"read-only buffers", read_only_buffers},
	};
	int stage_count = sizeof stages / sizeof *stages;

	for (int i = 1; i < argc; i++) {
		if (!strcmp(argv[i], "--quick")) {
			quick = 1;
		} else if (!strcmp(argv[i], "--no-read-only")) {
			stage_count = sizeof stages / sizeof *stages - 1;
		} else {
			fprintf(stderr, "usage: mpi_check [--quick] [--no-read-only]\n");
			return 2;
		}
	}
	sizes = quick ? quick_sizes : full_sizes;
	size_count = (quick ? sizeof quick_sizes : sizeof full_sizes) / sizeof *sizes;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	next = (rank + 1) % ranks;
	previous = (rank + ranks - 1) % ranks;
	for (int i = 0; i < stage_count; i++) {
		stage = stages[i].name;
		stages[i].run();
		MPI_Barrier(MPI_COMM_WORLD);
	}
	MPI_Finalize();
	if (rank == 0)
		printf("mpi_check: passed on %d ranks\n", ranks);
	return 0;
}

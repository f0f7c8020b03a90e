/* How tests/support/traffic.py steers a rank of mpi_traffic or dat_traffic. Both start with these arguments:
 *
 *   FOLDER SEED LEAST MOST REST
 *
 * Messages have LEAST to MOST bytes, and a rank rests for up to REST milliseconds in each round. In FOLDER:
 *
 *   rank.N    rank N keeps its process id there, its count of whole rounds, and `busy`, `idle` or `done`
 *   pause.N   rank N removes it and stops itself, at a moment that is too brief to hit from outside
 *   idle      while it is there, the ranks send nothing
 *   finish    the ranks end after this round */
#include "message.h"
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Ranks may see a file at different times, so each round ends with them agreeing on the greatest of these. */
enum order { GO_ON, IDLE, FINISH };

static int rank, folder, state_file;
static uint64_t seed;
static size_t least, most;
static unsigned rest_ms, rounds;

static inline const char *file_of(const char *name, int owner)
{
	static char text[32];
	snprintf(text, sizeof text, "%s.%d", name, owner);
	return text;
}

static inline int exists(const char *name)
{
	return faccessat(folder, name, F_OK, 0) == 0;
}

static inline void report(const char *state)
{
	char line[32];
	int length = snprintf(line, sizeof line, "%10d %10u %s\n", getpid(), rounds, state);
	if (pwrite(state_file, line, length, 0) != length) {
		perror("cannot report to the folder");
		exit(1);
	}
}

static inline void begin(char **arguments, int number)
{
	rank = number;
	folder = open(arguments[0], O_RDONLY | O_DIRECTORY);
	seed = strtoull(arguments[1], NULL, 10);
	least = atol(arguments[2]);
	most = atol(arguments[3]);
	rest_ms = atoi(arguments[4]);
	state_file = openat(folder, file_of("rank", rank), O_WRONLY | O_CREAT, 0644);
	report("busy");
}

static inline enum order read_order(void)
{
	return exists("finish") ? FINISH : exists("idle") ? IDLE : GO_ON;
}

static inline void pause_if_asked(void)
{
	if (unlinkat(folder, file_of("pause", rank), 0) == 0)
		raise(SIGSTOP);
}

/* The sender's message of that number in this round. Rank 0's very first is as long as any may be. */
static inline struct message message_of(int sender, int number)
{
	uint64_t key = mix(mix(mix(seed, rounds), sender), number);
	return make_message(key, rounds || sender || number ? least : most, most);
}

static inline void rest(void)
{
	usleep(mix(mix(~seed, rounds), rank) % (rest_ms * 1000 + 1));
}

static inline void verify(const void *buffer, struct message message, const char *what)
{
	long at = first_wrong(buffer, message);
	if (at < 0)
		return;
	fprintf(stderr, "rank %d, round %u: byte %ld is wrong in %s of %zu bytes\n", rank, rounds, at, what,
		message.length);
	exit(1);
}

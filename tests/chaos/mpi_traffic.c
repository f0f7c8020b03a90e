/* An MPI job in which all ranks trade checked messages until they are told to finish. rank.h has the arguments.
 *
 * A rank that is asked to pause does so as it connects, or later with a message half received. */
#include "rank.h"
#include <mpi.h>

enum { MAX_RANKS = 8, BURST = 3, SLOTS = MAX_RANKS * BURST, LONGEST_NAP_US = 20000 };

static int ranks, burst;
static uint64_t *out[SLOTS], *in[SLOTS];

/* Slot `peer * burst + i` holds message i to or from that peer. */
static struct message outgoing(int slot)
{
	return message_of(rank, slot);
}

static struct message incoming(int slot)
{
	return message_of(slot / burst, rank * burst + slot % burst);
}

static int half_received(void)
{
	int slot = rank ? 0 : burst;
	struct message message = incoming(slot);
	volatile uint64_t *words = in[slot];
	size_t count = message.length / 8;
	return count && words[0] == word_at(message, 0) && words[count - 1] != word_at(message, count - 1);
}

/* MPI's own waits spin, which would cost a core for as long as a peer is stopped. */
static void wait_for(int count, MPI_Request *requests, MPI_Status *statuses)
{
	int watching = exists(file_of("pause", rank));
	for (int done, tries = 0; MPI_Testall(count, requests, &done, statuses), !done; tries++) {
		if (watching && half_received()) {
			pause_if_asked();
			watching = 0;
		}
		if (tries > 10)
			usleep(tries < 140 ? tries * tries : LONGEST_NAP_US);
	}
}

static void trade(void)
{
	MPI_Request requests[2 * SLOTS];
	MPI_Status statuses[2 * SLOTS];
	int slots = ranks * burst, received;

	for (int slot = 0; slot < slots; slot++) {
		requests[slot] = requests[slots + slot] = MPI_REQUEST_NULL;
		if (slot / burst == rank)
			continue;
		fill(out[slot], outgoing(slot));
		MPI_Isend(out[slot], outgoing(slot).length, MPI_BYTE, slot / burst, 0, MPI_COMM_WORLD,
			  &requests[slots + slot]);
	}
	/* With I_MPI_DYNAMIC_CONNECTION, those sends have just begun to connect. */
	if (rounds == 0)
		pause_if_asked();
	rest();
	for (int slot = 0; slot < slots; slot++) {
		if (slot / burst == rank)
			continue;
		guard(in[slot], incoming(slot));
		MPI_Irecv(in[slot], most, MPI_BYTE, slot / burst, 0, MPI_COMM_WORLD, &requests[slot]);
	}
	wait_for(2 * slots, requests, statuses);
	for (int slot = 0; slot < slots; slot++) {
		if (slot / burst == rank)
			continue;
		MPI_Get_count(&statuses[slot], MPI_BYTE, &received);
		if ((size_t)received != incoming(slot).length) {
			fprintf(stderr, "rank %d: %d bytes came, not %zu\n", rank, received, incoming(slot).length);
			exit(1);
		}
		verify(in[slot], incoming(slot), "a message");
	}
}

static enum order agree(void)
{
	int mine = read_order(), greatest;
	MPI_Request request;
	MPI_Status status;
	MPI_Iallreduce(&mine, &greatest, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD, &request);
	wait_for(1, &request, &status);
	return greatest;
}

int main(int argc, char **argv)
{
	if (argc != 6 || !getenv("PMI_RANK") || !getenv("PMI_SIZE") || (ranks = atoi(getenv("PMI_SIZE"))) < 2 ||
	    ranks > MAX_RANKS) {
		fprintf(stderr, "usage: mpiexec -n 2..%d mpi_traffic FOLDER SEED LEAST MOST REST\n", MAX_RANKS);
		return 2;
	}
	/* Before MPI_Init, so that the script can stop us in there. */
	begin(argv + 1, atoi(getenv("PMI_RANK")));
	burst = least == most ? 1 : BURST;
	for (int slot = 0; slot < ranks * burst; slot++) {
		if (!(out[slot] = calloc(1, most + GUARD)) || !(in[slot] = calloc(1, most + GUARD))) {
			perror("calloc");
			return 1;
		}
	}

	MPI_Init(&argc, &argv);
	for (enum order order = GO_ON; order != FINISH;) {
		trade();
		order = agree();
		rounds++;
		report(order == IDLE ? "idle" : "busy");
		while (order == IDLE && exists("idle"))
			usleep(LONGEST_NAP_US);
	}
	MPI_Finalize();
	report("done");
}

/* An MPI job whose traffic is known: in each round every rank sends 2,197,152 bytes to the next.
 *
 * After round N, rank 0 makes the file FOLDER/sent.N, and all wait for FOLDER/go.N. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { SMALL = 1000, SMALL_ONES = 100, LARGE = 1 << 20, LARGE_ONES = 2, ROUNDS = 2 };

int main(int argc, char **argv)
{
	char *out = calloc(1, LARGE), *in = calloc(1, LARGE), name[4096];
	int rank, ranks;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	for (int round = 1; round <= ROUNDS; round++) {
		for (int i = 0; i < SMALL_ONES + LARGE_ONES; i++)
			MPI_Sendrecv(out, i < SMALL_ONES ? SMALL : LARGE, MPI_BYTE, (rank + 1) % ranks, 0, in, LARGE, MPI_BYTE,
				     (rank + ranks - 1) % ranks, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		MPI_Barrier(MPI_COMM_WORLD);
		snprintf(name, sizeof name, "%s/sent.%d", argv[1], round);
		if (rank == 0)
			fclose(fopen(name, "w"));
		snprintf(name, sizeof name, "%s/go.%d", argv[1], round);
		while (access(name, F_OK))
			usleep(20000);
	}
	return MPI_Finalize();
}

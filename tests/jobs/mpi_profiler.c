/* A library that a job script preloads. It counts puts through MPI's profiling interface, and has a getrlimit of its own,
 * which with DAPL_LAB_NO_PINNING lets Intel MPI start DAPL where our preload is not loaded. */
#define _GNU_SOURCE
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#pragma weak PMPI_Put

static int puts_seen;

int MPI_Put(const void *from, int count, MPI_Datatype type, int rank, MPI_Aint offset, int target_count,
	    MPI_Datatype target_type, MPI_Win window)
{
	puts_seen++;
	return PMPI_Put(from, count, type, rank, offset, target_count, target_type, window);
}

__attribute__((destructor)) static void report(void)
{
	if (puts_seen)
		printf("profiler: %d puts\n", puts_seen);
}

int getrlimit(__rlimit_resource_t resource, struct rlimit *limit)
{
	int status = prlimit(0, resource, NULL, limit);
	if (resource == RLIMIT_MEMLOCK && getenv("DAPL_LAB_NO_PINNING"))
		limit->rlim_cur = limit->rlim_max = RLIM_INFINITY;
	return status;
}

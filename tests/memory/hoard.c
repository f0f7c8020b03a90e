/* hoard ENTRY data|address-space: makes objects of each kind until a real limit refuses one. The refusal is a status,
 * the adapter closes, and as much can be made again. */
#include <dat2/udat.h>
#include <malloc.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define FAIL(...) (dprintf(1, __VA_ARGS__), dprintf(1, " (kind %d)\n", kind), _exit(1))

enum { KINDS = 7, MARGIN = 20 << 20 };
static int kind;
static char bytes[64];

static DAT_RETURN make(DAT_IA_HANDLE ia, DAT_PZ_HANDLE pz, DAT_EVD_HANDLE evd)
{
	DAT_HANDLE made;
	switch (kind) {
	case 0: return dat_pz_create(ia, &made);
	case 1: return dat_evd_create(ia, 64, NULL, DAT_EVD_DTO_FLAG, &made);
	case 2: return dat_ep_create(ia, pz, evd, evd, evd, NULL, &made);
	case 3: return dat_srq_create(ia, pz, &(DAT_SRQ_ATTR){ 20000, 1, 0 }, &made);
	case 4: return dat_cno_create(ia, DAT_OS_WAIT_PROXY_AGENT_NULL, &made);
	case 5: return dat_rmr_create(pz, &made);
	default: return dat_lmr_create(ia, DAT_MEM_TYPE_VIRTUAL, (DAT_REGION_DESCRIPTION){ .for_va = bytes }, sizeof bytes, pz,
				       DAT_MEM_PRIV_ALL_FLAG, DAT_VA_TYPE_VA, &made, &(DAT_LMR_CONTEXT){ 0 }, NULL, NULL, NULL);
	}
}

/* Lowers the limit to a little above what the process has, and so all its data or all its addresses. */
static void confine(int resource)
{
	long size, data;
	FILE *file = fopen("/proc/self/statm", "r");
	if (fscanf(file, "%ld %*d %*d %*d %*d %ld", &size, &data) != 2)
		FAIL("cannot read statm");
	rlim_t most = (resource == RLIMIT_AS ? size : data) * getpagesize() + MARGIN;
	setrlimit(resource, &(struct rlimit){ most, most });
}

static void hoard(char *entry, int resource)
{
	DAT_IA_HANDLE ia;
	DAT_PZ_HANDLE pz;
	DAT_EVD_HANDLE evd;
	/* The event thread's own arena would take 64 MiB of addresses, perhaps just after they were counted. */
	if (resource == RLIMIT_AS)
		mallopt(M_ARENA_MAX, 1);
	for (int round = 0; round < 2; round++) {
		if (dat_ia_open(entry, 8, &(DAT_EVD_HANDLE){ 0 }, &ia) || dat_pz_create(ia, &pz) ||
		    dat_evd_create(ia, 8, NULL, DAT_EVD_DTO_FLAG | DAT_EVD_CONNECTION_FLAG, &evd))
			FAIL("the set-up of round %d fails", round);
		if (!round)
			confine(resource);
		DAT_RETURN status;
		long count = 0;
		while (!(status = make(ia, pz, evd)))
			count++;
		if (DAT_GET_TYPE(status) != DAT_INSUFFICIENT_RESOURCES || !count || count > 1000000)
			FAIL("object %ld of round %d gives %#x", count, round, status);
		if (dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG))
			FAIL("the adapter does not close");
	}
}

int main(int argc, char **argv)
{
	if (argc != 3)
		FAIL("usage: hoard ENTRY data|address-space");
	for (int status; kind < KINDS; kind++) {
		if (!fork())
			hoard(argv[1], strcmp(argv[2], "data") ? RLIMIT_AS : RLIMIT_DATA), _exit(0);
		if (wait(&status), status)
			FAIL("the status is %#x", status);
	}
	puts("passed");
}

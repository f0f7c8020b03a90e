/* One of two ranks that choose their interconnect as the manuals of HP-MPI say, which later became Platform MPI.
 *
 * It tries the interconnects of MPI_IC_ORDER in turn, and one in capitals must be there. uDAPL counts if its library loads,
 * and if a known kernel module is loaded or MPI_HASIC_UDAPL names an entry. Only the first ten entries are tried. */
#define _GNU_SOURCE
#include "../verbs/side.h"
#include <dlfcn.h>

enum { MOST_ENTRIES = 10 };

/* The DAT functions are bound when they are first called, to the library that this loads. */
static char *udapl_entry(void)
{
	static DAT_PROVIDER_INFO entries[MOST_ENTRIES];
	DAT_PROVIDER_INFO *list[MOST_ENTRIES];
	DAT_COUNT count;
	char *named = getenv("MPI_HASIC_UDAPL");

	if (!dlopen("libdat2.so", RTLD_NOW | RTLD_GLOBAL) && !dlopen("libdat.so", RTLD_NOW | RTLD_GLOBAL))
		return NULL;
	if (!named && access("/sys/module/ib_uverbs/initstate", F_OK))
		return NULL;
	for (int index = 0; index < MOST_ENTRIES; index++)
		list[index] = &entries[index];
	if (dat_registry_list_providers(MOST_ENTRIES, &count, list))
		return NULL;
	for (int index = 0; index < count; index++)
		if (!named || !strcmp(named, entries[index].ia_name))
			return entries[index].ia_name;
	return NULL;
}

/* The ranks hand each other their addresses through a file, where the real one has its daemons. */
static void talk(char *entry, int rank)
{
	struct side side = open_side(entry);
	struct card peer;
	FILE *file;

	if (rank == 0) {
		if (!(file = fopen("card.new", "w")) || !fwrite(&side.card, sizeof peer, 1, file) || fclose(file) || rename("card.new", "card"))
			FAIL("cannot write the card: %m");
		accept_request(&side);
		expect(side.connections, DAT_CONNECTION_EVENT_ESTABLISHED);
		expect(side.connections, DAT_CONNECTION_EVENT_DISCONNECTED);
		if (side.memory[MEMORY - 1] != 7)
			FAIL("the data has not come");
		puts("platform_rank: passed");
		return;
	}
	while (!(file = fopen("card", "r")))
		usleep(10000);
	if (!fread(&peer, sizeof peer, 1, file))
		FAIL("cannot read the card");
	request(&side, &peer);
	expect(side.connections, DAT_CONNECTION_EVENT_ESTABLISHED);
	DAT_LMR_TRIPLET all = segment(&side, 0, MEMORY);
	memset(side.memory, 7, MEMORY);
	OK(dat_ep_post_rdma_write(side.ep, 1, &all, (DAT_DTO_COOKIE){ 0 }, &peer.memory, 0));
	expect(side.transfers, DAT_DTO_COMPLETION_EVENT);
	OK(dat_ep_disconnect(side.ep, DAT_CLOSE_GRACEFUL_FLAG));
	expect(side.connections, DAT_CONNECTION_EVENT_DISCONNECTED);
}

int main(void)
{
	int rank = atoi(getenv("MPI_RANKID"));
	char *entry, *order = strdup(getenv("MPI_IC_ORDER"));

	printf("rank %d searches %s\n", rank, getenv("LD_LIBRARY_PATH") ? getenv("LD_LIBRARY_PATH") : "nothing");
	for (char *name; (name = strsep(&order, ":"));) {
		if (!strcasecmp(name, "tcp")) {
			printf("rank %d uses tcp\n", rank);
			return 0;
		}
		if (!strcasecmp(name, "udapl") && (entry = udapl_entry())) {
			printf("rank %d uses udapl\n", rank);
			talk(entry, rank);
			return 0;
		}
		if (!strcmp(name, "UDAPL"))
			FAIL("udapl is not available");
	}
	return 1;
}

/* A plug-in for load_locally: connects two adapters of one entry, checks one RDMA write, and prints the paths of the
 * DAT libraries that took part. */
#define _GNU_SOURCE
#include "side.h"
#include <link.h>

static int print_if_dat(struct dl_phdr_info *library, size_t size, void *unused)
{
	(void)size, (void)unused;
	if (strstr(library->dlpi_name, "/libdat2.") || strstr(library->dlpi_name, "/libdapl"))
		puts(library->dlpi_name);
	return 0;
}

void run(char *entry)
{
	struct side writer = open_side(entry), target = open_side(entry);
	DAT_LMR_TRIPLET all = segment(&writer, 0, MEMORY);

	join(&writer, &target);
	memset(writer.memory, 0x5a, MEMORY);
	OK(dat_ep_post_rdma_write(writer.ep, 1, &all, (DAT_DTO_COOKIE){ 0 }, &target.card.memory, 0));
	OK(expect(writer.transfers, DAT_DTO_COMPLETION_EVENT).event_data.dto_completion_event_data.status);
	if (memcmp(writer.memory, target.memory, MEMORY))
		FAIL("the write did not land");
	dl_iterate_phdr(print_if_dat, NULL);
	OK(dat_ia_close(writer.ia, DAT_CLOSE_ABRUPT_FLAG));
	OK(dat_ia_close(target.ia, DAT_CLOSE_ABRUPT_FLAG));
}

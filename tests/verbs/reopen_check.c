/* Adapters of one entry share their device until something about it changes.
 *
 *   reopen_check ENTRY INTERFACE
 *
 * INTERFACE is the device's. It has the address 203.0.113.1/24, and is left with another and down. */
#include "side.h"
#include <arpa/inet.h>
#include <dirent.h>

#define MUST(condition) ((condition) ? (void)0 : FAIL("line %d: not %s", __LINE__, #condition))

static char *entry, *interface;

static int threads(void)
{
	int entries = 0;
	DIR *listing = opendir("/proc/self/task");
	while (readdir(listing))
		entries++;
	closedir(listing);
	return entries;
}

static void ip(const char *words)
{
	char command[128];
	snprintf(command, sizeof command, "ip %s dev %s", words, interface);
	MUST(system(command) == 0);
}

static struct side open_bare(void)
{
	struct side side = { 0 };
	OK(dat_ia_open(entry, 8, &side.async, &side.ia));
	return side;
}

static const char *attribute(struct side *side, const char *name)
{
	DAT_PROVIDER_ATTR provider;
	OK(dat_ia_query(side->ia, NULL, 0, NULL, DAT_PROVIDER_FIELD_ALL, &provider));
	for (int index = 0; index < provider.num_provider_specific_attr; index++)
		if (!strcmp(provider.provider_specific_attr[index].name, name))
			return provider.provider_specific_attr[index].value;
	FAIL("there is no attribute %s", name);
}

/* ucm's address is its GID, which ends with the IPv4 address. */
static int has_address(struct side *side, const char *text)
{
	struct sockaddr_in6 *address = &side->card.address;
	void *last = address->sin6_family == AF_INET ? (void *)&((struct sockaddr_in *)address)->sin_addr : &address->sin6_addr.s6_addr[12];
	return !memcmp(last, &(in_addr_t){ inet_addr(text) }, 4);
}

static void further_adapters_take_no_thread(void)
{
	struct side first = open_bare();
	int before = threads();
	struct side second = open_side(entry);
	OK(dat_ia_close(first.ia, DAT_CLOSE_GRACEFUL_FLAG));
	OK(dat_ia_close(open_bare().ia, DAT_CLOSE_GRACEFUL_FLAG));
	struct side third = open_side(entry);
	MUST(threads() == before);
	join(&second, &third);
	OK(dat_ia_close(second.ia, DAT_CLOSE_ABRUPT_FLAG));
	OK(dat_ia_close(third.ia, DAT_CLOSE_ABRUPT_FLAG));
}

static void each_open_sees_its_settings(void)
{
	struct side usual = open_bare();
	setenv("DAPL_IB_MTU", "256", 1);
	struct side small = open_bare();
	unsetenv("DAPL_IB_MTU");
	MUST(!strcmp(attribute(&small, "DAT_IB_TRANSPORT_MTU"), "256"));
	MUST(strcmp(attribute(&usual, "DAT_IB_TRANSPORT_MTU"), "256"));
}

static void each_open_sees_its_address(void)
{
	struct side old = open_side(entry);
	ip("address del 203.0.113.1/24");
	ip("address add 203.0.113.2/24");
	MUST(has_address(&old, "203.0.113.1"));
	/* The kernel changes the GIDs a little later. */
	for (double deadline = seconds() + 20;; usleep(100000)) {
		struct side new = open_side(entry);
		if (has_address(&new, "203.0.113.2"))
			return;
		MUST(seconds() < deadline);
	}
}

static void all_hear_of_the_port(void)
{
	struct side first = open_bare(), second = open_bare(), late = { 0 };
	ip("link set down");
	expect(first.async, DAT_ASYNC_ERROR_IA_CATASTROPHIC);
	expect(second.async, DAT_ASYNC_ERROR_IA_CATASTROPHIC);
	MUST(DAT_GET_TYPE(dat_ia_open(entry, 8, &late.async, &late.ia)) == DAT_INVALID_ADDRESS);
}

int main(int argc, char **argv)
{
	if (argc != 3)
		FAIL("usage: reopen_check ENTRY INTERFACE");
	entry = argv[1];
	interface = argv[2];
	further_adapters_take_no_thread();
	each_open_sees_its_settings();
	each_open_sees_its_address();
	all_hear_of_the_port();
	return 0;
}

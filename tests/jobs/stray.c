/* stray ENTRY ADDRESS QUALIFIER: calls a listener that does not expect it. With STRAY_TOKEN, it calls with the token of
 * its own address, as a rank with a stale address would. For ucm, ADDRESS is a queue pair's number on this host. */
#include "../verbs/side.h"
#include <arpa/inet.h>

int main(int argc, char **argv)
{
	if (argc != 4)
		FAIL("usage: stray ENTRY ADDRESS QUALIFIER");
	struct side side = open_side(argv[1]);
	struct card peer = { .qualifier = atol(argv[3]) };
	struct sockaddr_in *address = (void *)&peer.address;
	int is_ucm = !strchr(argv[2], '.');
	if (getenv("STRAY_TOKEN") || is_ucm)
		peer.address = side.card.address;
	if (!is_ucm)
		address->sin_family = AF_INET;
	/* Both lie at byte 4. */
	address->sin_addr.s_addr = is_ucm ? htonl(atoi(argv[2])) : inet_addr(argv[2]);
	request(&side, &peer);
	expect(side.connections, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
	puts("stray: refused");
}

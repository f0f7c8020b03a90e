/* hold ENTRY COUNT: makes so many connections to a child, posts a send for which that has no receive, and prints both
 * process ids. It then makes a call now and then, until it is killed. The child lives on. */
#include "../verbs/side.h"

int main(int argc, char **argv)
{
	struct card card;
	int line[2];

	if (argc != 3 || pipe(line))
		FAIL("usage: hold ENTRY COUNT");
	pid_t child = fork();
	struct side side = open_side(argv[1]);
	if ((child ? read(line[0], &card, sizeof card) : write(line[1], &side.card, sizeof card)) != sizeof card)
		FAIL("the child did not start");
	for (int left = atoi(argv[2]); left > 0; left--) {
		child ? request(&side, &card) : accept_request(&side);
		expect(side.connections, DAT_CONNECTION_EVENT_ESTABLISHED);
	}
	DAT_LMR_TRIPLET message = segment(&side, 0, 5000);
	if (child) {
		OK(dat_ep_post_send(side.ep, 1, &message, (DAT_DTO_COOKIE){ 0 }, 0));
		printf("%d %d\n", getpid(), child);
		fflush(stdout);
	}
	for (DAT_HANDLE_TYPE type; child; usleep(20000))
		OK(dat_get_handle_type(side.ep, &type));
	sleep(120);
}

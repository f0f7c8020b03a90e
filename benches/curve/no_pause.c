/* IMB sleeps 100 ms before each point, during which a virtual machine's cores move. Preloaded, this skips that sleep. */
#include <errno.h>
#include <time.h>

int nanosleep(const struct timespec *time, struct timespec *left)
{
	if (time->tv_sec == 0 && time->tv_nsec == 100000000)
		return 0;
	int error = clock_nanosleep(CLOCK_MONOTONIC, 0, time, left);
	return error ? (errno = error, -1) : 0;
}

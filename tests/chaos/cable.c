/* A bad cable between two new TAP interfaces, since not every kernel has netem.
 *
 *   cable NAME NAME SEED
 *
 * It obeys lines on standard input, answers each with one number, and ends when they do:
 *
 *   set LOSS DELAY REORDER   percent of frames to lose, milliseconds to hold each, percent that overtake a held one
 *   limit KBIT NEAR FAR      its rate, or 0 for any; the longest frame that it carries from each interface
 *   mend                     carry every frame at once, as at the start
 *   count                    only answers
 *
 * The answer is how many frames it has lost, reordered or queued since the last `set` or `limit`, or, with no REORDER, delayed. */
#include "dice.h"
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

enum { LONGEST_FRAME = 9100, DEPTH = 1024, LONGEST_QUEUE_MS = 200 };

/* The frames that are on their way from one interface, oldest first. */
static struct way {
	int tap;
	unsigned first, count, longest;
	/* When a cable with a rate has carried all that it has taken. */
	int64_t free_at;
	struct frame {
		int64_t due;
		ssize_t length;
		char bytes[LONGEST_FRAME];
	} frames[DEPTH];
} ways[2];

static unsigned loss, delay, reorder, kbit;
static unsigned long spoiled;
static uint64_t seed, throws;

static int chance(unsigned percent)
{
	return mix(seed, throws++) % 100 < percent;
}

static int64_t milliseconds(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static int make_tap(const char *name)
{
	struct ifreq request = { .ifr_flags = IFF_TAP | IFF_NO_PI };
	int tap = open("/dev/net/tun", O_RDWR | O_NONBLOCK);
	snprintf(request.ifr_name, sizeof request.ifr_name, "%s", name);
	if (tap < 0 || ioctl(tap, TUNSETIFF, &request)) {
		perror("cable: cannot make a TAP interface with /dev/net/tun");
		exit(1);
	}
	return tap;
}

static struct frame *frame_at(struct way *way, unsigned place)
{
	return &way->frames[(way->first + place) % DEPTH];
}

static void take(struct way *way)
{
	while (way->count < DEPTH) {
		struct frame *frame = frame_at(way, way->count);
		if ((frame->length = read(way->tap, frame->bytes, sizeof frame->bytes)) <= 0)
			return;
		if (chance(loss) || frame->length > way->longest || (kbit && way->free_at > milliseconds() + LONGEST_QUEUE_MS)) {
			spoiled++;
			continue;
		}
		frame->due = milliseconds() + delay;
		if (kbit) {
			way->free_at = (way->free_at > frame->due ? way->free_at : frame->due) + 8 * frame->length / kbit;
			spoiled += way->free_at > frame->due;
			frame->due = way->free_at;
		}
		if (way->count && chance(reorder)) {
			struct frame *before = frame_at(way, way->count - 1), overtaken = *before;
			*before = *frame;
			*frame = overtaken;
			spoiled++;
		} else if (delay && !reorder) {
			spoiled++;
		}
		way->count++;
	}
}

/* Returns whether frames are left. An interface that is down refuses them, and they are lost. */
static int deliver(struct way *way, int tap)
{
	for (; way->count && frame_at(way, 0)->due <= milliseconds(); way->first++, way->count--)
		spoiled += write(tap, frame_at(way, 0)->bytes, frame_at(way, 0)->length) < 0;
	return way->count != 0;
}

static void mend(void)
{
	loss = delay = reorder = kbit = 0;
	ways[0].longest = ways[1].longest = LONGEST_FRAME;
}

static void obey(void)
{
	char line[80];
	if (!fgets(line, sizeof line, stdin))
		exit(0);
	if (sscanf(line, "set %u %u %u", &loss, &delay, &reorder) == 3 ||
	    sscanf(line, "limit %u %u %u", &kbit, &ways[0].longest, &ways[1].longest) == 3) {
		spoiled = 0;
	} else if (!strcmp(line, "mend\n")) {
		mend();
	} else if (strcmp(line, "count\n")) {
		fprintf(stderr, "cable: no such order: %s", line);
		exit(2);
	}
	printf("%lu\n", spoiled);
	fflush(stdout);
}

int main(int argc, char **argv)
{
	if (argc != 4) {
		fprintf(stderr, "usage: cable NAME NAME SEED\n");
		return 2;
	}
	seed = strtoull(argv[3], NULL, 10);
	mend();
	for (int i = 0; i < 2; i++)
		ways[i].tap = make_tap(argv[1 + i]);
	for (;;) {
		int holding = deliver(&ways[0], ways[1].tap) | deliver(&ways[1], ways[0].tap);
		struct pollfd watched[3] = { [2] = { STDIN_FILENO, POLLIN, 0 } };
		for (int i = 0; i < 2; i++)
			watched[i] = (struct pollfd){ ways[i].tap, ways[i].count < DEPTH ? POLLIN : 0, 0 };
		poll(watched, 3, holding ? 1 : -1);
		for (int i = 0; i < 2; i++)
			if (watched[i].revents)
				take(&ways[i]);
		if (watched[2].revents)
			obey();
	}
}

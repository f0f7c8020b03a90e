/* starve ENTRY [STRIDE [FIRST_STRIDE]]: makes each allocation of an open, connect, transfer and close fail in turn, on
 * whichever thread it is made: that one alone, and then all from that one on. Mappings and threads count as allocations.
 * No run may abort, hang, leak or spoil the next. A process's first run, which is slow to repeat, may have a stride of its
 * own. It is C so that the program itself allocates nothing. */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ends.h"

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t), *__libc_memalign(size_t, size_t);
void __libc_free(void *);

static atomic_long attempts, live, first_failure = LONG_MAX, last_failure;

static int refused(void)
{
	long number = attempts++;
	return number >= first_failure && number <= last_failure && (errno = ENOMEM);
}

/* What is left of the last large block that this thread freed. */
static __thread long room;

static void *counted(void *block) { live += block != NULL; room -= malloc_usable_size(block); return block; }

/* librdmacm hangs or crashes if a calloc fails as it starts: one for each device, one for an id and last its table of ids.
 * Nothing outside it can mend that. The provider makes sure of the room just before, and they are spared if it has. */
static int is_spared(size_t count, size_t size, void *caller)
{
	static int started;
	Dl_info place;
	if (started || !dladdr(caller, &place) || !strstr(place.dli_fname, "librdmacm"))
		return 0;
	started = count > 1;
	return room >= (long)(count * size);
}

void *malloc(size_t size) { return refused() ? NULL : counted(__libc_malloc(size)); }
void *memalign(size_t alignment, size_t size) { return refused() ? NULL : counted(__libc_memalign(alignment, size)); }
void *aligned_alloc(size_t alignment, size_t size) { return memalign(alignment, size); }
int posix_memalign(void **place, size_t alignment, size_t size) { return (*place = memalign(alignment, size)) ? 0 : ENOMEM; }
void *realloc(void *block, size_t size) { return !block ? malloc(size) : refused() ? NULL : __libc_realloc(block, size); }

void *calloc(size_t count, size_t size)
{
	return !is_spared(count, size, __builtin_return_address(0)) && refused() ? NULL : counted(__libc_calloc(count, size));
}

void free(void *block)
{
	long size = malloc_usable_size(block);
	live -= block != NULL;
	room = size >= 64 << 10 ? size : room + size;
	__libc_free(block);
}

void *mmap(void *at, size_t size, int protection, int flags, int fd, off_t offset)
{
	return refused() ? MAP_FAILED : (void *)syscall(SYS_mmap, at, size, protection, flags, fd, offset);
}
__typeof__(mmap) mmap64 __attribute__((alias("mmap"), copy(mmap)));

static __typeof__(pthread_create) *create_thread;
int pthread_create(pthread_t *id, const pthread_attr_t *attributes, void *(*body)(void *), void *argument)
{
	return refused() ? EAGAIN : create_thread(id, attributes, body, argument);
}

static int is_starved(void) { return attempts > first_failure; }

static int work(struct end *near, struct end *far)
{
	DAT_EVENT event;
	DAT_DTO_COOKIE none = { 0 };

	if (!set_up(near, memory[0]) || !set_up(far, memory[1]))
		return 0;
	/* Not every device can. */
	DAT_RETURN resized = far->srq ? dat_srq_resize(far->srq, 64) : 0;
	TRY(DAT_GET_TYPE(resized) == DAT_MODEL_NOT_SUPPORTED ? 0 : resized);
	TRY(dat_ep_post_recv(far->ep, 1, &far->local, none, 0));
	if (!join(near, far))
		return 0;
	memset(memory[0], 1, SIZE), memset(memory[1], 2, SIZE);
	TRY(dat_ep_post_send(near->ep, 1, &near->local, none, 0));
	TRY(dat_ep_post_rdma_write(near->ep, 1, &near->local, none, &far->remote, 0));
	TRY(dat_ep_post_rdma_read(near->ep, 1, &near->local, none, &far->remote, 0));
	if (!completes(far) || !completes(near) || !completes(near) || !completes(near))
		return 0;
	if (memory[1][0] != 1 || memcmp(memory[0], memory[1], SIZE))
		FAIL("the data is wrong");
	TRY(dat_ep_disconnect(near->ep, DAT_CLOSE_GRACEFUL_FLAG));
	if (!next(far->connections, DAT_CONNECTION_EVENT_DISCONNECTED, &event))
		return 0;
	TRY(dat_ep_reset(far->ep));
	TRY(dat_ep_free(far->ep));
	TRY(dat_lmr_free(far->lmr));
	return 1;
}

/* Returns whether all of it worked. */
static int run(void)
{
	struct end ends[2] = { 0 };
	int worked = (refusal = 0, work(&ends[0], &ends[1]));
	for (int end = 0; end < 2; end++)
		if (ends[end].ia && dat_ia_close(ends[end].ia, DAT_CLOSE_ABRUPT_FLAG))
			FAIL("an adapter does not close");
	return worked;
}

static int entries_of(const char *path)
{
	int count = 0;
	DIR *folder = opendir(path);
	while (readdir(folder))
		count++;
	return closedir(folder), count;
}

struct holdings { long blocks, descriptors, threads, shared_mappings; };

static struct holdings holdings(void)
{
	static char maps[1 << 18];
	struct holdings now = { live, entries_of("/proc/self/fd"), entries_of("/proc/self/task"), 0 };
	int fd = open("/proc/self/maps", O_RDONLY), length = 0;
	for (int more; (more = read(fd, maps + length, sizeof maps - 1 - length)) > 0;)
		length += more;
	maps[length] = 0;
	for (char *at = maps; (at = strstr(at, " rw-s ")); at++)
		now.shared_mappings++;
	return close(fd), now;
}

/* Returns whether the run got as far as that allocation. */
static int starve(long number, int for_good)
{
	last_failure = for_good ? LONG_MAX : number;
	attempts = 0;
	first_failure = number;
	int worked = run(), starved = is_starved();
	first_failure = LONG_MAX;
	if (!worked && !starved)
		FAIL("it fails with all the memory that it wants: %#x at line %d", refusal, refused_line);
	return starved;
}

static int has_device(void) { return dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD) != NULL; }

static void check_refusal(long number)
{
	if (refusal && DAT_GET_TYPE(refusal) != DAT_INSUFFICIENT_RESOURCES)
		FAIL("without allocation %ld, the call in line %d gives %#x", number, refused_line, refusal);
}

/* A thread that has been joined may stay listed for a moment. */
static long blocks_kept(long number, struct holdings before)
{
	for (int tries = 0;; tries++, usleep(10000)) {
		struct holdings now = holdings();
		long descriptors = now.descriptors - before.descriptors, threads = now.threads - before.threads;
		long mappings = now.shared_mappings - before.shared_mappings;
		if (descriptors <= 0 && threads <= 0 && mappings <= 0)
			return now.blocks - before.blocks;
		if (tries == 200)
			FAIL("without allocation %ld, %ld descriptors, %ld threads and %ld mappings leak", number, descriptors, threads, mappings);
	}
}

/* A process's first open also reads dat.conf and loads the provider. */
static int starve_first_run(long number, int for_good)
{
	int status;
	if (!fork()) {
		int starved = starve(number, for_good);
		/* rdma-core looks for its drivers and devices only once, whatever comes of that. */
		if (!run() && !has_device())
			FAIL("the next run fails: %#x at line %d", refusal, refused_line);
		_exit(starved ? 0 : 2);
	}
	wait(&status);
	if (status && status != 2 << 8)
		FAIL("without allocation %ld of the first run%s, the status is %#x", number, for_good ? " and all after it" : "", status);
	return !status;
}

int main(int argc, char **argv)
{
	if (argc < 2)
		FAIL("usage: starve ENTRY [STRIDE [FIRST_STRIDE]]");
	long stride = argc > 2 ? atol(argv[2]) : 1, first_stride = argc > 3 ? atol(argv[3]) : stride, runs = 0, refusals = 0;
	entry = argv[1], create_thread = dlsym(RTLD_NEXT, "pthread_create");
	for (int for_good = 0; for_good < 2; for_good++)
		for (long number = 0; starve_first_run(number, for_good); number += first_stride)
			runs++;
	run();
	for (int for_good = 0; for_good < 2; for_good++)
		for (long number = 0, leaks = 0;; runs++) {
			struct holdings before = holdings();
			if (!starve(number, for_good))
				break;
			check_refusal(number);
			refusals += !!refusal;
			/* The registry keeps each cause of a failed open, once. A leak comes again. */
			leaks = blocks_kept(number, before) > 0 ? leaks + 1 : 0;
			if (leaks == 3)
				FAIL("without allocation %ld%s, memory leaks", number, for_good ? " and all after it" : "");
			number += leaks ? 0 : stride;
		}
	if (!refusals)
		FAIL("no call was refused");
	printf("passed: %ld runs, of which %ld had a call refused\n", runs, refusals);
}

/* cache_check ENTRY: with the registration cache on, replaces a freed region's pages in each way that Linux has, registers
 * the same range again, and sees the new bytes sent. Raw system calls show that nothing depends on a hook. */
#define _GNU_SOURCE
#include "side.h"
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>

enum { SIZE = MEMORY, PAGE = 4096, RW = PROT_READ | PROT_WRITE, PRIVATE = MAP_PRIVATE | MAP_ANONYMOUS };

#define SYS(...) ({ long result_ = syscall(__VA_ARGS__); if (result_ == -1) FAIL("line %d: %m", __LINE__); (char *)result_; })

static struct side sender, target;
static int file;

static char *map(char *at, size_t size, int flags, int fd) { return SYS(SYS_mmap, at, size, RW, flags | (at ? MAP_FIXED : 0), fd, 0); }

/* Sends the range unless `only_key`, frees its LMR, and gives its key. */
static DAT_LMR_CONTEXT use(char *memory, size_t size, int privileges, int only_key)
{
	DAT_LMR_TRIPLET all = { (DAT_VADDR)memory, size, 0 };
	DAT_LMR_HANDLE lmr;

	OK(dat_lmr_create(sender.ia, DAT_MEM_TYPE_VIRTUAL, (DAT_REGION_DESCRIPTION){ .for_va = memory }, size, sender.pz, privileges,
			  DAT_VA_TYPE_VA, &lmr, &all.lmr_context, NULL, NULL, NULL));
	if (!only_key) {
		OK(dat_ep_post_rdma_write(sender.ep, 1, &all, (DAT_DTO_COOKIE){ 0 }, &target.card.memory, 0));
		OK(expect(sender.transfers, DAT_DTO_COMPLETION_EVENT).event_data.dto_completion_event_data.status);
	}
	OK(dat_lmr_free(lmr));
	return all.lmr_context;
}

static DAT_LMR_CONTEXT key_of(char *memory, size_t size) { return use(memory, size, DAT_MEM_PRIV_ALL_FLAG, 1); }

static char *private(void) { return map(NULL, SIZE, PRIVATE, -1); }
static char *of_a_file(int flags) { return SYS(SYS_ftruncate, file = memfd_create("cache", 0), SIZE), map(NULL, SIZE, flags, file); }
static char *shared_file(void) { return of_a_file(MAP_SHARED); }
static char *private_file(void) { return of_a_file(MAP_PRIVATE); }
static char *shared(void) { return map(NULL, SIZE, MAP_SHARED | MAP_ANONYMOUS, -1); }
static char *top_of_heap(void) { return sbrk(-(long)sbrk(0) & (PAGE - 1)), sbrk(SIZE); }
static char *from_malloc(void) { return mallopt(M_MMAP_THRESHOLD, PAGE * 16), malloc(64 << 20); }

static void unmap(char *at) { SYS(SYS_munmap, at, SIZE), map(at, SIZE, PRIVATE, -1); }
static void unmap_one_page(char *at) { SYS(SYS_munmap, at + PAGE, PAGE), map(at + PAGE, PAGE, PRIVATE, -1); }
static void map_over(char *at) { map(at, SIZE, PRIVATE, -1); }
static void discard(char *at) { SYS(SYS_madvise, at + SIZE - PAGE, PAGE, MADV_DONTNEED); }
static void free_lazily(char *at) { SYS(SYS_madvise, at, SIZE, MADV_FREE), SYS(SYS_madvise, at, SIZE, MADV_PAGEOUT); }
static void page_out(char *at) { SYS(SYS_madvise, at, SIZE, MADV_PAGEOUT); }
static void move_away(char *at) { SYS(SYS_mremap, at, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, private()), map_over(at); }
static void move_pages_away(char *at) { SYS(SYS_mremap, at, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, 0); }
static void move_over(char *at) { SYS(SYS_mremap, private(), SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, at); }
static void shrink_and_grow(char *at) { SYS(SYS_mremap, at, SIZE, PAGE, 0, 0), SYS(SYS_mremap, at, PAGE, SIZE, 0, 0); }
static void move_the_break(char *at) { SYS(SYS_brk, at), SYS(SYS_brk, at + SIZE); }
static void truncate_it(char *at) { (void)at, SYS(SYS_ftruncate, file, 0), SYS(SYS_ftruncate, file, SIZE); }
static void punch_a_hole(char *at) { (void)at, SYS(SYS_fallocate, file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, SIZE); }
static void remove_pages(char *at) { SYS(SYS_madvise, at, SIZE, MADV_REMOVE); }

static void free_and_allocate(char *at)
{
	uintptr_t address = (uintptr_t)at;
	free(at);
	if ((uintptr_t)from_malloc() != address)
		FAIL("malloc gave another address");
}

static void attach_over(char *at)
{
	int segment = shmget(IPC_PRIVATE, SIZE, 0600);
	SYS(SYS_shmat, segment, at, SHM_REMAP), shmctl(segment, IPC_RMID, NULL);
}

/* The kernel tells of neither step, and a neighbour's registration then has the addresses watched again. */
static void attach_and_detach(char *at) { attach_over(at), SYS(SYS_shmdt, at), map_over(at), key_of(at, SIZE - 1); }

/* The child lives on, and shares whatever the kernel lets it. */
static void fork_a_child(char *at)
{
	int pipes[2];
	if (pipe(pipes) || !fork())
		close(pipes[1]), _exit(read(pipes[0], at, 1));
}

static void *unmap_there(void *at) { return unmap(at), NULL; }

static void unmap_on_a_thread(char *at)
{
	pthread_t thread;
	pthread_create(&thread, NULL, unmap_there, at), pthread_join(thread, NULL);
}

/* More losses than are kept apart come first. */
static void unmap_after_many(char *at)
{
	char *other = private();
	key_of(other, SIZE);
	for (int count = 0; count < 200; count++)
		discard(other);
	discard(at);
}

#define WAY(make, replace, is_cached) { #make ", " #replace, make, replace, is_cached }
static const struct { const char *name; char *(*make)(void); void (*replace)(char *); int is_cached; } ways[] = {
	WAY(private, unmap, 1), WAY(private, unmap_one_page, 1), WAY(private, map_over, 1), WAY(private, discard, 1),
	WAY(private, free_lazily, 1), WAY(private, page_out, 1), WAY(private, move_away, 1), WAY(private, move_pages_away, 1),
	WAY(private, move_over, 1), WAY(private, shrink_and_grow, 1), WAY(private, attach_over, 1),
	WAY(private, attach_and_detach, 1), WAY(private, fork_a_child, 1), WAY(private, unmap_on_a_thread, 1),
	WAY(private, unmap_after_many, 1), WAY(top_of_heap, move_the_break, 1), WAY(from_malloc, free_and_allocate, 1),
	WAY(shared_file, truncate_it, 0), WAY(shared_file, punch_a_hole, 0), WAY(private_file, truncate_it, 0),
	WAY(shared, remove_pages, 0),
};

static void assert_sent(const char *name, char *memory, int privileges, int byte)
{
	memset(memory, byte, SIZE);
	use(memory, SIZE, privileges, 0);
	if (memcmp(target.memory, memory, SIZE))
		FAIL("%s: stale pages were sent", name);
}

static long pinned_kb(void)
{
	long kb = -1;
	FILE *status = fopen("/proc/self/status", "r");
	for (char line[200]; fgets(line, sizeof line, status);)
		sscanf(line, "VmPin: %ld", &kb);
	return fclose(status), kb;
}

/* A child that is made with no help from the C library has the memory as it was at that moment. */
static void check_children(void)
{
	for (int is_raw = 0, status, pipes[2]; is_raw < 2; is_raw++) {
		char *memory = private(), byte;
		assert_sent("before a fork", memory, DAT_MEM_PRIV_ALL_FLAG, 1);
		SYS(SYS_pipe2, pipes, 0);
		if (!(is_raw ? syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) : fork()))
			_exit(read(pipes[0], &byte, 1) != 1 || memory[0] != 1 || memcmp(memory, memory + 1, SIZE - 1));
		assert_sent("after a fork", memory, DAT_MEM_PRIV_ALL_FLAG, 2);
		SYS(SYS_write, pipes[1], memory, 1);
		if (wait(&status) < 0 || status)
			FAIL("a child of %s lacks its memory: status %#x", is_raw ? "clone" : "fork", status);
	}
}

static int mappings(void)
{
	int count = 0;
	FILE *maps = fopen("/proc/self/maps", "r");
	for (int byte; (byte = getc(maps)) != EOF;)
		count += byte == '\n';
	return fclose(maps), count;
}

/* Parts of one mapping are registered, and it stays one. */
static void check_mappings(void)
{
	enum { ROWS = 300, ARRAY = 3 * PAGE * ROWS };
	char *array = map(NULL, ARRAY, PRIVATE, -1);
	int before = mappings();
	for (char *row = array; row < array + ARRAY; row += 3 * PAGE)
		key_of(row, 2 * PAGE), key_of(row, PAGE);
	if (mappings() > before + 4)
		FAIL("%d mappings were left behind", mappings() - before);
	SYS(SYS_mremap, array, ARRAY, 16 * ARRAY, MREMAP_MAYMOVE, 0);
}

/* DAPL_REGISTRATION_CACHE_MB is 4. */
static void check_limits(void)
{
	long before = pinned_kb();
	for (int count = 0; count < 8; count++)
		key_of(map(NULL, 1 << 20, PRIVATE, -1), 1 << 20);
	if (pinned_kb() - before > 4096)
		FAIL("the cache has grown by %ld kB", pinned_kb() - before);
	/* There is no room beside what is cached. Root is not held to the limit. */
	rlim_t limit = pinned_kb() << 10;
	if (setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ limit, limit }) || seteuid(65534))
		FAIL("cannot lower the limit: %m");
	key_of(map(NULL, 3 << 20, PRIVATE, -1), 3 << 20);
}

int main(int argc, char **argv)
{
	if (argc != 2)
		FAIL("usage: cache_check ENTRY");
	setvbuf(stdout, NULL, _IONBF, 0);
	sender = open_side(argv[1]), target = open_side(argv[1]);
	join(&sender, &target);
	check_children();
	/* An older rdma-core then splits mappings to keep registered pages from children, so nothing is cached. */
	if (getenv("RDMAV_FORK_SAFE"))
		return puts("passed"), 0;
	check_mappings();
	for (size_t index = 0; index < sizeof ways / sizeof *ways; index++) {
		char *memory = ways[index].make();
		assert_sent(ways[index].name, memory, DAT_MEM_PRIV_ALL_FLAG, 1);
		/* Soft-RoCE never gives one key twice in a row. */
		if ((key_of(memory, SIZE) == key_of(memory, SIZE)) != ways[index].is_cached)
			FAIL("%s: it is %s", ways[index].name, ways[index].is_cached ? "not cached" : "cached");
		ways[index].replace(memory);
		assert_sent(ways[index].name, memory, DAT_MEM_PRIV_ALL_FLAG, 2);
	}
	char *untouched = private();
	use(untouched, SIZE, DAT_MEM_PRIV_LOCAL_READ_FLAG, 0);
	assert_sent("pages that were only read", untouched, DAT_MEM_PRIV_LOCAL_READ_FLAG, 3);
	check_limits();
	puts("passed");
}

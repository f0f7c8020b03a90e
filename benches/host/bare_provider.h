/* The floor under any provider: takes over the two calls that carry Intel MPI's short messages, and only copies them
 * through a ring. It checks nothing, locks nothing, and keeps none of DAT's promises. */
#include <dat2/udat.h>
#include <dat2/dat_registry.h>
#include <dlfcn.h>
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

enum { BARE_SLOTS = 256, USUAL_WRITE = 64 };

struct bare_ring {
	struct bare_slot {
		_Alignas(128) long stamp;
		char *target;
		size_t length;
		char payload[104];
	} slots[BARE_SLOTS];
};

static struct {
	struct bare_ring *out, *in;
	long written, read;
	DAT_DTO_COMPLETION_EVENT_DATA completion;
	/* Whether the real provider is polled too. */
	int shares;
	DAT_PROVIDER real;
} bare;

static void copy(void *to, const void *from, size_t length)
{
	length == USUAL_WRITE ? memcpy(to, from, USUAL_WRITE) : memcpy(to, from, length);
}

static DAT_RETURN bare_write(DAT_EP_HANDLE ep, DAT_COUNT count, DAT_LMR_TRIPLET *local, DAT_DTO_COOKIE cookie,
			     const DAT_RMR_TRIPLET *remote, DAT_COMPLETION_FLAGS flags)
{
	struct bare_slot *slot = &bare.out->slots[bare.written % BARE_SLOTS];
	if (count != 1 || local->segment_length > sizeof slot->payload)
		abort();
	copy(slot->payload, (void *)local->virtual_address, local->segment_length);
	slot->target = (char *)remote->virtual_address;
	slot->length = local->segment_length;
	__atomic_store_n(&slot->stamp, ++bare.written, __ATOMIC_RELEASE);
	if (!(flags & DAT_COMPLETION_SUPPRESS_FLAG))
		bare.completion = (DAT_DTO_COMPLETION_EVENT_DATA){ .ep_handle = ep, .user_cookie = cookie, .operation = DAT_DTO_RDMA_WRITE };
	return DAT_SUCCESS;
}

static __attribute__((noinline)) DAT_RETURN bare_event(DAT_EVD_HANDLE evd, DAT_EVENT *event)
{
	DAT_EVD_PARAM about;
	if (!bare.completion.ep_handle || bare.real.evd_query_func(evd, DAT_EVD_FIELD_ALL, &about) || !(about.evd_flags & DAT_EVD_DTO_FLAG))
		return bare.shares ? bare.real.evd_dequeue_func(evd, event) : DAT_QUEUE_EMPTY;
	*event = (DAT_EVENT){ .event_number = DAT_DTO_COMPLETION_EVENT, .evd_handle = evd, .event_data.dto_completion_event_data = bare.completion };
	bare.completion.ep_handle = NULL;
	return DAT_SUCCESS;
}

static DAT_RETURN bare_dequeue(DAT_EVD_HANDLE evd, DAT_EVENT *event)
{
	struct bare_slot *slot = &bare.in->slots[bare.read % BARE_SLOTS];
	__builtin_prefetch(slot->payload + USUAL_WRITE);
	if (__atomic_load_n(&slot->stamp, __ATOMIC_ACQUIRE) == bare.read + 1) {
		copy(slot->target, slot->payload, slot->length);
		bare.read++;
	}
	return bare.shares || bare.completion.ep_handle ? bare_event(evd, event) : DAT_QUEUE_EMPTY;
}

/* Both ranks call it, with the same two rings. Intel MPI has the first adapter, and calls through its table. */
static void bare_start(struct bare_ring *rings, int rank)
{
	void *registry = dlopen("libdat2.so.2", RTLD_NOW | RTLD_NOLOAD);
	DAT_RETURN (*convert)(DAT_IA_HANDLE, DAT_IA_HANDLE *) = registry ? dlsym(registry, "dats_get_ia_handle") : NULL;
	DAT_IA_HANDLE adapter;

	if (!convert || convert((DAT_IA_HANDLE)1, &adapter))
		abort();
	DAT_PROVIDER *table = *(DAT_PROVIDER **)adapter;
	bare.real = *table;
	bare.out = &rings[rank];
	bare.in = &rings[!rank];
	bare.shares = 1;
	table->evd_dequeue_func = bare_dequeue;
	MPI_Barrier(MPI_COMM_WORLD);
	table->ep_post_rdma_write_func = bare_write;
	MPI_Barrier(MPI_COMM_WORLD);
	bare.shares = 0;
}

/* MPI_Finalize needs the real provider's connection events. */
static void bare_stop(void)
{
	bare.shares = 1;
}

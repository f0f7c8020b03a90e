/* Names in `provider_specific_attr`. The value is "TRUE" if the provider has the operation. */
#define DAT_IB_ATTR_COUNTERS "DAT_COUNTERS"
#define DAT_IB_ATTR_FETCH_AND_ADD "DAT_IB_FETCH_AND_ADD"
#define DAT_IB_ATTR_CMP_AND_SWAP "DAT_IB_CMP_AND_SWAP"
#define DAT_IB_ATTR_IMMED_DATA "DAT_IB_IMMED_DATA"
#define DAT_IB_ATTR_UD "DAT_IB_UD"
#define DAT_IB_COLL_SET_CLOCK "DAT_COLL_SET_CLOCK"
#define DAT_IB_COLL_READ_CLOCK "DAT_COLL_READ_CLOCK"
#define DAT_IB_COLL_BROADCAST "DAT_COLL_BROADCAST"
#define DAT_IB_COLL_BARRIER "DAT_COLL_BARRIER"
#define DAT_IB_COLL_SCATTER "DAT_COLL_SCATTER"
#define DAT_IB_COLL_SCATTERV "DAT_COLL_SCATTERV"
#define DAT_IB_COLL_GATHER "DAT_COLL_GATHER"
#define DAT_IB_COLL_GATHERV "DAT_COLL_GATHERV"
#define DAT_IB_COLL_ALLGATHER "DAT_COLL_ALLGATHER"
#define DAT_IB_COLL_ALLGATHERV "DAT_COLL_ALLGATHERV"
#define DAT_IB_COLL_ALLTOALL "DAT_COLL_ALLTOALL"
#define DAT_IB_COLL_ALLTOALLV "DAT_COLL_ALLTOALLV"
#define DAT_IB_COLL_REDUCE "DAT_COLL_REDUCE"
#define DAT_IB_COLL_ALLREDUCE "DAT_COLL_ALLREDUCE"
#define DAT_IB_COLL_REDUCE_SCATTER "DAT_COLL_REDUCE_SCATTER"
#define DAT_IB_COLL_SCAN "DAT_COLL_SCAN"
#define DAT_PROVIDER_INIT_FUNC_STR "dat_provider_init"
#define DAT_PROVIDER_FINI_FUNC_STR "dat_provider_fini"

/* Atomics on 8 aligned bytes of the peer's memory. The old value lands in `local`, in host order. */
#define dat_ib_post_fetch_and_add(ep, add, local, cookie, remote, flags) \
    dat_extension_op((DAT_EP_HANDLE)(ep), DAT_IB_FETCH_AND_ADD_OP, (DAT_UINT64)(add), (DAT_LMR_TRIPLET *)(local), \
                     cookie, (DAT_RMR_TRIPLET *)(remote), (DAT_COMPLETION_FLAGS)(flags))
#define dat_ib_post_cmp_and_swap(ep, compare, swap, local, cookie, remote, flags) \
    dat_extension_op((DAT_EP_HANDLE)(ep), DAT_IB_CMP_AND_SWAP_OP, (DAT_UINT64)(compare), (DAT_UINT64)(swap), \
                     (DAT_LMR_TRIPLET *)(local), cookie, (DAT_RMR_TRIPLET *)(remote), (DAT_COMPLETION_FLAGS)(flags))

/* An RDMA write of `count` segments that also uses up one of the peer's receives, whose event carries `data`. */
#define dat_ib_post_rdma_write_immed(ep, count, local, cookie, remote, data, flags) \
    dat_extension_op((DAT_EP_HANDLE)(ep), DAT_IB_RDMA_WRITE_IMMED_OP, (DAT_COUNT)(count), \
                     (DAT_LMR_TRIPLET *)(local), cookie, (DAT_RMR_TRIPLET *)(remote), (DAT_UINT32)(data), \
                     (DAT_COMPLETION_FLAGS)(flags))

/* Datagrams. A received one starts with a 40-byte header. `address` and `context` come from the established event. */
#define dat_ib_post_send_ud(ep, count, local, address, cookie, flags) \
    dat_extension_op((DAT_EP_HANDLE)(ep), DAT_IB_UD_SEND_OP, (DAT_COUNT)(count), (DAT_LMR_TRIPLET *)(local), \
                     (DAT_IB_ADDR_HANDLE *)(address), cookie, (DAT_COMPLETION_FLAGS)(flags))
#define dat_ib_post_recv_ud dat_ep_post_recv
#define dat_ib_ud_cm_free(ep, context) \
    dat_extension_op((DAT_EP_HANDLE)(ep), DAT_IB_UD_CM_FREE_OP, (DAT_CONTEXT)(context))
#define dat_ib_ud_ah_free(ep, address) \
    dat_extension_op((DAT_EP_HANDLE)(ep), DAT_IB_UD_AH_FREE_OP, (DAT_IB_ADDR_HANDLE *)(address))

/* Counters of an IA, EP or EVD. With an ALL_COUNTERS index, `values` needs room for that many. */
#define dat_ib_query_counters(handle, counter, values, reset) \
    dat_extension_op((DAT_HANDLE)(handle), DAT_IB_QUERY_COUNTERS_OP, (int)(counter), (DAT_UINT64 *)(values), \
                     (int)(reset))
#define dat_ib_print_counters(handle, counter, reset) \
    dat_extension_op((DAT_HANDLE)(handle), DAT_IB_PRINT_COUNTERS_OP, (int)(counter), (int)(reset))
#define dat_ib_start_counter(handle, kind) \
    dat_extension_op((DAT_HANDLE)(handle), DAT_IB_START_COUNTERS_OP, (DAT_IA_COUNTER_TYPE)(kind))
#define dat_ib_stop_counter(handle, kind) \
    dat_extension_op((DAT_HANDLE)(handle), DAT_IB_STOP_COUNTERS_OP, (DAT_IA_COUNTER_TYPE)(kind))
#define dat_query_counters dat_ib_query_counters
#define dat_print_counters dat_ib_print_counters
#define DAT_ATTR_COUNTERS DAT_IB_ATTR_COUNTERS
#define DAT_QUERY_COUNTERS_OP DAT_IB_QUERY_COUNTERS_OP
#define DAT_PRINT_COUNTERS_OP DAT_IB_PRINT_COUNTERS_OP

/* An entry's attributes, without the cost of opening it. The handle is good only for closing the query. */
#define dat_ib_open_query(name, opened, ia_mask, ia_attr, provider_mask, provider_attr) \
    dat_extension_op(NULL, DAT_IB_OPEN_QUERY_OP, (const char *)(name), (DAT_HANDLE *)(opened), \
                     (DAT_IA_ATTR_MASK)(ia_mask), (DAT_IA_ATTR *)(ia_attr), (DAT_PROVIDER_ATTR_MASK)(provider_mask), \
                     (DAT_PROVIDER_ATTR *)(provider_attr))
#define dat_ib_close_query(handle) \
    dat_extension_op((DAT_HANDLE)(handle), DAT_IB_CLOSE_QUERY_OP)

/* Offloaded collectives, for other makers' providers. Ours answer DAT_NOT_IMPLEMENTED. */
#define dat_ib_collective_create_member(ia, progress, created, created_size) \
    dat_extension_op((DAT_IA_HANDLE)(ia), DAT_IB_COLLECTIVE_CREATE_MEMBER_OP, (void *)(progress), \
                     (DAT_IB_COLLECTIVE_MEMBER *)(created), (DAT_UINT32 *)(created_size))
#define dat_ib_collective_free_member(ia, member) \
    dat_extension_op((DAT_IA_HANDLE)(ia), DAT_IB_COLLECTIVE_FREE_MEMBER_OP, (DAT_IB_COLLECTIVE_MEMBER)(member))
#define dat_ib_collective_create_group(members, count, rank, id, layout, evd, pz, context) \
    dat_extension_op((DAT_EVD_HANDLE)(evd), DAT_IB_COLLECTIVE_CREATE_GROUP_OP, \
                     (DAT_IB_COLLECTIVE_MEMBER *)(members), (DAT_COUNT)(count), (DAT_IB_COLLECTIVE_RANK)(rank), \
                     (DAT_IB_COLLECTIVE_ID)(id), (DAT_IB_COLLECTIVE_GROUP *)(layout), (DAT_PZ_HANDLE)(pz), \
                     (DAT_CONTEXT)(context))
#define dat_ib_collective_free_group(group) \
    dat_extension_op((DAT_IB_COLLECTIVE_HANDLE)(group), DAT_IB_COLLECTIVE_FREE_GROUP_OP)
#define dat_ib_collective_set_clock(group, time, context) \
    dat_extension_op((DAT_IB_COLLECTIVE_HANDLE)(group), DAT_IB_COLLECTIVE_SET_CLOCK_OP, (DAT_UINT64)(time), \
                     (DAT_CONTEXT)(context))
#define dat_ib_collective_read_clock(group, now) \
    dat_extension_op((DAT_IB_COLLECTIVE_HANDLE)(group), DAT_IB_COLLECTIVE_READ_CLOCK_OP, (DAT_UINT64 *)(now))
#define dat_ib_collective_barrier(group, context, flags) \
    dat_extension_op((DAT_IB_COLLECTIVE_HANDLE)(group), DAT_IB_COLLECTIVE_BARRIER_OP, (DAT_CONTEXT)(context), \
                     (DAT_COMPLETION_FLAGS)(flags))
#define dat_ib_collective_broadcast(group, buffer, size, root, context, flags) \
    dat_extension_op((DAT_IB_COLLECTIVE_HANDLE)(group), DAT_IB_COLLECTIVE_BROADCAST_OP, (DAT_PVOID)(buffer), \
                     (DAT_COUNT)(size), (DAT_IB_COLLECTIVE_RANK)(root), (DAT_CONTEXT)(context), \
                     (DAT_COMPLETION_FLAGS)(flags))
#define dat_ib_collective_scatter(group, src, src_size, dst, dst_size, root, context, flags) \
    dat_extension_op((DAT_IB_COLLECTIVE_HANDLE)(group), DAT_IB_COLLECTIVE_SCATTER_OP, (DAT_PVOID)(src), \
                     (DAT_COUNT)(src_size), (DAT_PVOID)(dst), (DAT_COUNT)(dst_size), (DAT_IB_COLLECTIVE_RANK)(root), \
                     (DAT_CONTEXT)(context), (DAT_COMPLETION_FLAGS)(flags))
#define dat_ib_collective_scatterv(group, src, src_sizes, src_offsets, dst, dst_size, root, context, flags) \
    dat_extension_op((DAT_IB_COLLECTIVE_HANDLE)(group), DAT_IB_COLLECTIVE_SCATTERV_OP, (DAT_PVOID)(src), \
                     (DAT_COUNT *)(src_sizes), (DAT_COUNT *)(src_offsets), (DAT_PVOID)(dst), (DAT_COUNT)(dst_size), \
                     (DAT_IB_COLLECTIVE_RANK)(root), (DAT_CONTEXT)(context), (DAT_COMPLETION_FLAGS)(flags))
#define dat_ib_collective_gather(group, src, src_size, dst, dst_size, root, context, flags) \
    dat_extension_op((DAT_IB_COLLECTIVE_HANDLE)(group), DAT_IB_COLLECTIVE_GATHER_OP, (DAT_PVOID)(src), \
                     (DAT_COUNT)(src_size), (DAT_PVOID)(dst), (DAT_COUNT)(dst_size), (DAT_IB_COLLECTIVE_RANK)(root), \
                     (DAT_CONTEXT)(context), (DAT_COMPLETION_FLAGS)(flags))
#define dat_ib_collective_gatherv(group, src, src_size, dst, dst_sizes, dst_offsets, root, context, flags) \
    dat_extension_op((DAT_IB_COLLECTIVE_HANDLE)(group), DAT_IB_COLLECTIVE_GATHERV_OP, (DAT_PVOID)(src), \
                     (DAT_COUNT)(src_size), (DAT_PVOID)(dst), (DAT_COUNT *)(dst_sizes), (DAT_COUNT *)(dst_offsets), \
                     (DAT_IB_COLLECTIVE_RANK)(root), (DAT_CONTEXT)(context), (DAT_COMPLETION_FLAGS)(flags))
#define dat_ib_collective_allgather(group, src, src_size, dst, dst_size, context, flags) \
    dat_extension_op((DAT_IB_COLLECTIVE_HANDLE)(group), DAT_IB_COLLECTIVE_ALLGATHER_OP, (DAT_PVOID)(src), \
                     (DAT_COUNT)(src_size), (DAT_PVOID)(dst), (DAT_COUNT)(dst_size), (DAT_CONTEXT)(context), \
                     (DAT_COMPLETION_FLAGS)(flags))
#define dat_ib_collective_allgatherv(group, src, src_size, dst, dst_sizes, dst_offsets, context, flags) \
    dat_extension_op((DAT_IB_COLLECTIVE_HANDLE)(group), DAT_IB_COLLECTIVE_ALLGATHERV_OP, (DAT_PVOID)(src), \
                     (DAT_COUNT)(src_size), (DAT_PVOID)(dst), (DAT_COUNT *)(dst_sizes), (DAT_COUNT *)(dst_offsets), \
                     (DAT_CONTEXT)(context), (DAT_COMPLETION_FLAGS)(flags))
#define dat_ib_collective_alltoall(group, src, src_size, dst, dst_size, context, flags) \
    dat_extension_op((DAT_IB_COLLECTIVE_HANDLE)(group), DAT_IB_COLLECTIVE_ALLTOALL_OP, (DAT_PVOID)(src), \
                     (DAT_COUNT)(src_size), (DAT_PVOID)(dst), (DAT_COUNT)(dst_size), (DAT_CONTEXT)(context), \
                     (DAT_COMPLETION_FLAGS)(flags))
#define dat_ib_collective_alltoallv(group, src, src_sizes, src_offsets, dst, dst_sizes, dst_offsets, context, flags) \
    dat_extension_op((DAT_IB_COLLECTIVE_HANDLE)(group), DAT_IB_COLLECTIVE_ALLTOALLV_OP, (DAT_PVOID)(src), \
                     (DAT_COUNT *)(src_sizes), (DAT_COUNT *)(src_offsets), (DAT_PVOID)(dst), \
                     (DAT_COUNT *)(dst_sizes), (DAT_COUNT *)(dst_offsets), (DAT_CONTEXT)(context), \
                     (DAT_COMPLETION_FLAGS)(flags))
#define dat_ib_collective_reduce(group, src, src_size, dst, dst_size, op, type, root, context, flags) \
    dat_extension_op((DAT_IB_COLLECTIVE_HANDLE)(group), DAT_IB_COLLECTIVE_REDUCE_OP, (DAT_PVOID)(src), \
                     (DAT_COUNT)(src_size), (DAT_PVOID)(dst), (DAT_COUNT)(dst_size), \
                     (DAT_IB_COLLECTIVE_REDUCE_DATA_OP)(op), (DAT_IB_COLLECTIVE_DATA_TYPE)(type), \
                     (DAT_IB_COLLECTIVE_RANK)(root), (DAT_CONTEXT)(context), (DAT_COMPLETION_FLAGS)(flags))
#define dat_ib_collective_allreduce(group, src, src_size, dst, dst_size, op, type, context, flags) \
    dat_extension_op((DAT_IB_COLLECTIVE_HANDLE)(group), DAT_IB_COLLECTIVE_ALLREDUCE_OP, (DAT_PVOID)(src), \
                     (DAT_COUNT)(src_size), (DAT_PVOID)(dst), (DAT_COUNT)(dst_size), \
                     (DAT_IB_COLLECTIVE_REDUCE_DATA_OP)(op), (DAT_IB_COLLECTIVE_DATA_TYPE)(type), \
                     (DAT_CONTEXT)(context), (DAT_COMPLETION_FLAGS)(flags))
#define dat_ib_collective_reduce_scatter(group, src, src_size, dst, dst_sizes, op, type, context, flags) \
    dat_extension_op((DAT_IB_COLLECTIVE_HANDLE)(group), DAT_IB_COLLECTIVE_REDUCE_SCATTER_OP, (DAT_PVOID)(src), \
                     (DAT_COUNT)(src_size), (DAT_PVOID)(dst), (DAT_COUNT *)(dst_sizes), \
                     (DAT_IB_COLLECTIVE_REDUCE_DATA_OP)(op), (DAT_IB_COLLECTIVE_DATA_TYPE)(type), \
                     (DAT_CONTEXT)(context), (DAT_COMPLETION_FLAGS)(flags))
#define dat_ib_collective_scan(group, src, src_size, dst, dst_size, op, type, context, flags) \
    dat_extension_op((DAT_IB_COLLECTIVE_HANDLE)(group), DAT_IB_COLLECTIVE_SCAN_OP, (DAT_PVOID)(src), \
                     (DAT_COUNT)(src_size), (DAT_PVOID)(dst), (DAT_COUNT)(dst_size), \
                     (DAT_IB_COLLECTIVE_REDUCE_DATA_OP)(op), (DAT_IB_COLLECTIVE_DATA_TYPE)(type), \
                     (DAT_CONTEXT)(context), (DAT_COMPLETION_FLAGS)(flags))

/* dat_strerror, for a status that may have one of the extension's types. */
static __inline__ DAT_RETURN dat_strerror_extension(DAT_IB_RETURN status, const char **name)
{
    const char *subtype;
    if (DAT_GET_TYPE(status) != (DAT_UINT32)DAT_IB_ERR)
        return dat_strerror(status, name, &subtype);
    *name = "DAT_IB_ERR";
    return DAT_SUCCESS;
}

/* The name of an extension event's status; a blank for success. */
static __inline__ DAT_RETURN dat_strerror_ext_status(DAT_IB_STATUS status, const char **name)
{
    static const char *const names[] = {" ", "DAT_IB_OP_ERR", "DAT_IB_COLL_COMP_ERR"};
    int known = (size_t)status < sizeof names / sizeof *names;
    *name = known ? names[status] : "unknown";
    return known ? DAT_SUCCESS : DAT_INVALID_PARAMETER;
}

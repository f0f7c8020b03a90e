/* Opens the entry whose name, version and thread safety all match. */
DAT_RETURN dat_ia_openv(const DAT_NAME_PTR name, DAT_COUNT async_evd_length, DAT_EVD_HANDLE *async_evd,
                        DAT_IA_HANDLE *ia, DAT_UINT32 major, DAT_UINT32 minor, DAT_BOOLEAN thread_safe);

/* The same, for this header's version. Set *async_evd to DAT_HANDLE_NULL first. */
#define dat_ia_open(name, async_evd_length, async_evd, ia) \
    dat_ia_openv(name, async_evd_length, async_evd, ia, DAT_VERSION_MAJOR, DAT_VERSION_MINOR, DAT_THREADSAFE)

DAT_RETURN dat_ia_close(DAT_IA_HANDLE ia, DAT_CLOSE_FLAGS flags);

/* Fills the structures that `list` points at. With no room it fails, but still stores the number of entries. */
DAT_RETURN dat_registry_list_providers(DAT_COUNT room, DAT_COUNT *count, DAT_PROVIDER_INFO *list[]);

/* Gives the names of a status's type and subtype. The strings are static. */
DAT_RETURN dat_strerror(DAT_RETURN status, const char **type, const char **subtype);

#define DAT_GET_TYPE(status) (DAT_TYPE_MASK & (DAT_UINT32)(status))
#define DAT_GET_SUBTYPE(status) (DAT_SUBTYPE_MASK & (DAT_UINT32)(status))
#define DAT_IS_WARNING(status) (DAT_CLASS_WARNING & (DAT_UINT32)(status))

/* Entries are marked nonthreadsafe by custom, so that is what to ask for. The providers are thread safe anyway. */
#undef DAT_THREADSAFE
#define DAT_THREADSAFE DAT_FALSE

#ifndef DAT_OPTIMAL_ALIGNMENT
#define DAT_OPTIMAL_ALIGNMENT 256
#endif
#define DAT_AF_INET AF_INET
#define DAT_AF_INET6 AF_INET6

#define DAT_HANDLE_NULL ((DAT_HANDLE)0)
#define DAT_EVD_ASYNC_EXISTS ((DAT_EVD_HANDLE)1)
#define DAT_EVD_OUT_OF_SCOPE ((DAT_EVD_HANDLE)2)
#define DAT_OS_WAIT_PROXY_AGENT_NULL (DAT_OS_WAIT_PROXY_AGENT){NULL, NULL}
#define DAT_IA_HANDLE_TO_UL(handle) ((unsigned long)(uintptr_t)(handle))
#define DAT_UL_TO_IA_HANDLE(number) ((DAT_IA_HANDLE)(uintptr_t)(number))

#define DAT_TIMEOUT_INFINITE ((DAT_TIMEOUT)0xffffffff)
#define DAT_WATERMARK_INFINITE (-1)
#define DAT_VALUE_UNKNOWN (-2)
#define DAT_HW_DEFAULT DAT_WATERMARK_INFINITE
#define DAT_SRQ_LW_DEFAULT 0
#define DAT_CLOSE_DEFAULT DAT_CLOSE_ABRUPT_FLAG
#define DAT_MEM_PRIV_READ_FLAG (DAT_MEM_PRIV_LOCAL_READ_FLAG | DAT_MEM_PRIV_REMOTE_READ_FLAG)
#define DAT_MEM_PRIV_WRITE_FLAG (DAT_MEM_PRIV_LOCAL_WRITE_FLAG | DAT_MEM_PRIV_REMOTE_WRITE_FLAG)

/* Names from earlier versions of DAT. */
#define DAT_CONNECT_MULTIPATH_FLAG DAT_CONNECT_MULTIPATH_REQUESTED_FLAG
#define DAT_DTO_FAILURE DAT_DTO_ERR_FLUSHED
#define DAT_DTO_LENGTH_ERROR DAT_DTO_ERR_LOCAL_LENGTH
#define DAT_EP_STATE_ERROR DAT_EP_STATE_DISCONNECTED
#define DAT_IA_ALL DAT_IA_FIELD_ALL
#define DAT_IA_FIELD_IA_MAX_DTO_PER_OP DAT_IA_FIELD_IA_MAX_DTO_PER_EP
#define DAT_IA_FIELD_IA_MAX_MTU_SIZE DAT_IA_FIELD_IA_MAX_MESSAGE_SIZE
#define DAT_NAME_NOT_FOUND DAT_PROVIDER_NOT_FOUND
#define DAT_RMR_BIND_FAILURE DAT_DTO_ERR_FLUSHED
#define DAT_RMR_BIND_SUCCESS DAT_DTO_SUCCESS
#define max_mtu_size max_message_size
#define max_rdma_read_per_ep max_rdma_read_per_ep_in

/* Programs test these to learn whether DAT has been included. */
#define _DAT_H_
#define _DAT_ERROR_H_

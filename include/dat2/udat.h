/* Generated from the dat-api crate by `make generated`. SPDX-License-Identifier: MIT OR Apache-2.0 */
#ifndef _UDAT_H_
#define _UDAT_H_

/* Programs rely on this header to bring these in. */
#ifdef _WIN32
#include <winsock2.h>
#include <ws2tcpip.h>
#else
#include <netinet/in.h>
#include <sys/socket.h>
#endif
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/types.h>

#ifndef UINT64_C
#define UINT64_C(value) value##ULL
#endif

/* Annotations that programs use in their own declarations. */
#ifndef IN
#define IN
#endif
#ifndef OUT
#define OUT
#endif
#ifndef INOUT
#define INOUT
#endif
#define DAT_API
#define DAT_EXPORT extern

#ifdef __cplusplus
extern "C" {
#endif

#define DAT_NAME_MAX_LENGTH 256
#define DAT_CLASS_SUCCESS 0
#define DAT_CLASS_WARNING 0x40000000
#define DAT_CLASS_ERROR 0x80000000
#define DAT_TYPE_MASK 0x3fff0000
#define DAT_SUBTYPE_MASK 0xffff
#define DAT_LMR_COOKIE_SIZE 40
#define DAT_HA_LB_NONE ((DAT_HA_LB)0)
#define DAT_HA_LB_INTERCOMM ((DAT_HA_LB)1)
#define DAT_HA_LB_INTRACOMM ((DAT_HA_LB)2)
#define DAT_IA_FIELD_IA_ADAPTER_NAME UINT64_C(0x1)
#define DAT_IA_FIELD_IA_VENDOR_NAME UINT64_C(0x2)
#define DAT_IA_FIELD_IA_HARDWARE_MAJOR_VERSION UINT64_C(0x4)
#define DAT_IA_FIELD_IA_HARDWARE_MINOR_VERSION UINT64_C(0x8)
#define DAT_IA_FIELD_IA_FIRMWARE_MAJOR_VERSION UINT64_C(0x10)
#define DAT_IA_FIELD_IA_FIRMWARE_MINOR_VERSION UINT64_C(0x20)
#define DAT_IA_FIELD_IA_ADDRESS_PTR UINT64_C(0x40)
#define DAT_IA_FIELD_IA_MAX_EPS UINT64_C(0x80)
#define DAT_IA_FIELD_IA_MAX_DTO_PER_EP UINT64_C(0x100)
#define DAT_IA_FIELD_IA_MAX_RDMA_READ_PER_EP_IN UINT64_C(0x200)
#define DAT_IA_FIELD_IA_MAX_RDMA_READ_PER_EP_OUT UINT64_C(0x400)
#define DAT_IA_FIELD_IA_MAX_EVDS UINT64_C(0x800)
#define DAT_IA_FIELD_IA_MAX_EVD_QLEN UINT64_C(0x1000)
#define DAT_IA_FIELD_IA_MAX_IOV_SEGMENTS_PER_DTO UINT64_C(0x2000)
#define DAT_IA_FIELD_IA_MAX_LMRS UINT64_C(0x4000)
#define DAT_IA_FIELD_IA_MAX_LMR_BLOCK_SIZE UINT64_C(0x8000)
#define DAT_IA_FIELD_IA_MAX_LMR_VIRTUAL_ADDRESS UINT64_C(0x10000)
#define DAT_IA_FIELD_IA_MAX_PZS UINT64_C(0x20000)
#define DAT_IA_FIELD_IA_MAX_MESSAGE_SIZE UINT64_C(0x40000)
#define DAT_IA_FIELD_IA_MAX_RDMA_SIZE UINT64_C(0x80000)
#define DAT_IA_FIELD_IA_MAX_RMRS UINT64_C(0x100000)
#define DAT_IA_FIELD_IA_MAX_RMR_TARGET_ADDRESS UINT64_C(0x200000)
#define DAT_IA_FIELD_IA_MAX_SRQS UINT64_C(0x400000)
#define DAT_IA_FIELD_IA_MAX_EP_PER_SRQ UINT64_C(0x800000)
#define DAT_IA_FIELD_IA_MAX_RECV_PER_SRQ UINT64_C(0x1000000)
#define DAT_IA_FIELD_IA_MAX_IOV_SEGMENTS_PER_RDMA_READ UINT64_C(0x2000000)
#define DAT_IA_FIELD_IA_MAX_IOV_SEGMENTS_PER_RDMA_WRITE UINT64_C(0x4000000)
#define DAT_IA_FIELD_IA_MAX_RDMA_READ_IN UINT64_C(0x8000000)
#define DAT_IA_FIELD_IA_MAX_RDMA_READ_OUT UINT64_C(0x10000000)
#define DAT_IA_FIELD_IA_MAX_RDMA_READ_PER_EP_IN_GUARANTEED UINT64_C(0x20000000)
#define DAT_IA_FIELD_IA_MAX_RDMA_READ_PER_EP_OUT_GUARANTEED UINT64_C(0x40000000)
#define DAT_IA_FIELD_IA_ZB_SUPPORTED UINT64_C(0x80000000)
#define DAT_IA_FIELD_IA_EXTENSIONS_SUPPORTED UINT64_C(0x100000000)
#define DAT_IA_FIELD_NONE UINT64_C(0x0)
#define DAT_IA_FIELD_IA_EXTENSION UINT64_C(0x100000000)
#define DAT_IA_FIELD_IA_EXTENSION_VERSION UINT64_C(0x200000000)
#define DAT_IA_FIELD_IA_NUM_TRANSPORT_ATTR UINT64_C(0x400000000)
#define DAT_IA_FIELD_IA_TRANSPORT_ATTR UINT64_C(0x800000000)
#define DAT_IA_FIELD_IA_NUM_VENDOR_ATTR UINT64_C(0x1000000000)
#define DAT_IA_FIELD_IA_VENDOR_ATTR UINT64_C(0x2000000000)
#define DAT_IA_FIELD_ALL UINT64_C(0x3fffffffff)
#define DAT_PROVIDER_FIELD_PROVIDER_NAME UINT64_C(0x1)
#define DAT_PROVIDER_FIELD_PROVIDER_VERSION_MAJOR UINT64_C(0x2)
#define DAT_PROVIDER_FIELD_PROVIDER_VERSION_MINOR UINT64_C(0x4)
#define DAT_PROVIDER_FIELD_DAPL_VERSION_MAJOR UINT64_C(0x8)
#define DAT_PROVIDER_FIELD_DAPL_VERSION_MINOR UINT64_C(0x10)
#define DAT_PROVIDER_FIELD_LMR_MEM_TYPE_SUPPORTED UINT64_C(0x20)
#define DAT_PROVIDER_FIELD_IOV_OWNERSHIP UINT64_C(0x40)
#define DAT_PROVIDER_FIELD_DAT_QOS_SUPPORTED UINT64_C(0x80)
#define DAT_PROVIDER_FIELD_COMPLETION_FLAGS_SUPPORTED UINT64_C(0x100)
#define DAT_PROVIDER_FIELD_IS_THREAD_SAFE UINT64_C(0x200)
#define DAT_PROVIDER_FIELD_MAX_PRIVATE_DATA_SIZE UINT64_C(0x400)
#define DAT_PROVIDER_FIELD_SUPPORTS_MULTIPATH UINT64_C(0x800)
#define DAT_PROVIDER_FIELD_EP_CREATOR UINT64_C(0x1000)
#define DAT_PROVIDER_FIELD_PZ_SUPPORT UINT64_C(0x2000)
#define DAT_PROVIDER_FIELD_OPTIMAL_BUFFER_ALIGNMENT UINT64_C(0x4000)
#define DAT_PROVIDER_FIELD_EVD_STREAM_MERGING_SUPPORTED UINT64_C(0x8000)
#define DAT_PROVIDER_FIELD_SRQ_SUPPORTED UINT64_C(0x10000)
#define DAT_PROVIDER_FIELD_SRQ_WATERMARKS_SUPPORTED UINT64_C(0x20000)
#define DAT_PROVIDER_FIELD_SRQ_EP_PZ_DIFFERENCE_SUPPORTED UINT64_C(0x40000)
#define DAT_PROVIDER_FIELD_SRQ_INFO_SUPPORTED UINT64_C(0x80000)
#define DAT_PROVIDER_FIELD_EP_RECV_INFO_SUPPORTED UINT64_C(0x100000)
#define DAT_PROVIDER_FIELD_LMR_SYNC_REQ UINT64_C(0x200000)
#define DAT_PROVIDER_FIELD_DTO_ASYNC_RETURN_GUARANTEED UINT64_C(0x400000)
#define DAT_PROVIDER_FIELD_RDMA_WRITE_FOR_RDMA_READ_REQ UINT64_C(0x800000)
#define DAT_PROVIDER_FIELD_RDMA_READ_LMR_RMR_CONTEXT_EXPOSURE UINT64_C(0x1000000)
#define DAT_PROVIDER_FIELD_RMR_SCOPE_SUPPORTED UINT64_C(0x2000000)
#define DAT_PROVIDER_FIELD_IS_SIGNAL_SAFE UINT64_C(0x4000000)
#define DAT_PROVIDER_FIELD_HA_SUPPORTED UINT64_C(0x8000000)
#define DAT_PROVIDER_FIELD_HA_LB UINT64_C(0x10000000)
#define DAT_PROVIDER_FIELD_NUM_PROVIDER_SPECIFIC_ATTR UINT64_C(0x20000000)
#define DAT_PROVIDER_FIELD_PROVIDER_SPECIFIC_ATTR UINT64_C(0x40000000)
#define DAT_PROVIDER_FIELD_ALL UINT64_C(0x7fffffff)
#define DAT_PROVIDER_FIELD_NONE UINT64_C(0x0)
#define DAT_EP_FIELD_IA_HANDLE UINT64_C(0x1)
#define DAT_EP_FIELD_EP_STATE UINT64_C(0x2)
#define DAT_EP_FIELD_COMM UINT64_C(0x4)
#define DAT_EP_FIELD_LOCAL_IA_ADDRESS_PTR UINT64_C(0x8)
#define DAT_EP_FIELD_LOCAL_PORT_QUAL UINT64_C(0x10)
#define DAT_EP_FIELD_REMOTE_IA_ADDRESS_PTR UINT64_C(0x20)
#define DAT_EP_FIELD_REMOTE_PORT_QUAL UINT64_C(0x40)
#define DAT_EP_FIELD_PZ_HANDLE UINT64_C(0x80)
#define DAT_EP_FIELD_RECV_EVD_HANDLE UINT64_C(0x100)
#define DAT_EP_FIELD_REQUEST_EVD_HANDLE UINT64_C(0x200)
#define DAT_EP_FIELD_CONNECT_EVD_HANDLE UINT64_C(0x400)
#define DAT_EP_FIELD_SRQ_HANDLE UINT64_C(0x800)
#define DAT_EP_FIELD_EP_ATTR_SERVICE_TYPE UINT64_C(0x1000)
#define DAT_EP_FIELD_EP_ATTR_MAX_MESSAGE_SIZE UINT64_C(0x2000)
#define DAT_EP_FIELD_EP_ATTR_MAX_RDMA_SIZE UINT64_C(0x4000)
#define DAT_EP_FIELD_EP_ATTR_QOS UINT64_C(0x8000)
#define DAT_EP_FIELD_EP_ATTR_RECV_COMPLETION_FLAGS UINT64_C(0x10000)
#define DAT_EP_FIELD_EP_ATTR_REQUEST_COMPLETION_FLAGS UINT64_C(0x20000)
#define DAT_EP_FIELD_EP_ATTR_MAX_RECV_DTOS UINT64_C(0x40000)
#define DAT_EP_FIELD_EP_ATTR_MAX_REQUEST_DTOS UINT64_C(0x80000)
#define DAT_EP_FIELD_EP_ATTR_MAX_RECV_IOV UINT64_C(0x100000)
#define DAT_EP_FIELD_EP_ATTR_MAX_REQUEST_IOV UINT64_C(0x200000)
#define DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_IN UINT64_C(0x400000)
#define DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_OUT UINT64_C(0x800000)
#define DAT_EP_FIELD_EP_ATTR_SRQ_SOFT_HW UINT64_C(0x1000000)
#define DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_IOV UINT64_C(0x2000000)
#define DAT_EP_FIELD_EP_ATTR_MAX_RDMA_WRITE_IOV UINT64_C(0x4000000)
#define DAT_EP_FIELD_EP_ATTR_NUM_TRANSPORT_ATTR UINT64_C(0x8000000)
#define DAT_EP_FIELD_EP_ATTR_TRANSPORT_SPECIFIC_ATTR UINT64_C(0x10000000)
#define DAT_EP_FIELD_EP_ATTR_NUM_PROVIDER_ATTR UINT64_C(0x20000000)
#define DAT_EP_FIELD_EP_ATTR_PROVIDER_SPECIFIC_ATTR UINT64_C(0x40000000)
#define DAT_EP_FIELD_EP_ATTR_ALL UINT64_C(0x7ffff000)
#define DAT_EP_FIELD_ALL UINT64_C(0x7fffffff)

typedef enum dat_boolean {
    DAT_FALSE = 0,
    DAT_TRUE = 1
} DAT_BOOLEAN;

/* What `dat_get_handle_type` answers. */
typedef enum dat_handle_type {
    DAT_HANDLE_TYPE_CR = 0,
    DAT_HANDLE_TYPE_EP = 1,
    DAT_HANDLE_TYPE_EVD = 2,
    DAT_HANDLE_TYPE_IA = 3,
    DAT_HANDLE_TYPE_LMR = 4,
    DAT_HANDLE_TYPE_PSP = 5,
    DAT_HANDLE_TYPE_PZ = 6,
    DAT_HANDLE_TYPE_RMR = 7,
    DAT_HANDLE_TYPE_RSP = 8,
    DAT_HANDLE_TYPE_CNO = 9,
    DAT_HANDLE_TYPE_SRQ = 10,
    DAT_HANDLE_TYPE_CSP = 11,
    DAT_HANDLE_TYPE_EXTENSION_BASE = 12
} DAT_HANDLE_TYPE;

/* Whether closing or disconnecting waits for work in progress. */
typedef enum dat_close_flags {
    DAT_CLOSE_ABRUPT_FLAG = 0x0,
    DAT_CLOSE_GRACEFUL_FLAG = 0x1
} DAT_CLOSE_FLAGS;

typedef enum dat_qos {
    DAT_QOS_BEST_EFFORT = 0,
    DAT_QOS_HIGH_THROUGHPUT = 1,
    DAT_QOS_LOW_LATENCY = 2,
    DAT_QOS_ECONOMY = 4,
    DAT_QOS_PREMIUM = 8
} DAT_QOS;

/* What went wrong. Compare with `DAT_GET_TYPE(status)`, never with the whole status. */
typedef enum dat_return_type {
    DAT_SUCCESS = 0,
    DAT_ABORT = 0x10000,
    DAT_CONN_QUAL_IN_USE = 0x20000,
    DAT_INSUFFICIENT_RESOURCES = 0x30000,
    DAT_INTERNAL_ERROR = 0x40000,
    DAT_INVALID_HANDLE = 0x50000,
    DAT_INVALID_PARAMETER = 0x60000,
    DAT_INVALID_STATE = 0x70000,
    DAT_LENGTH_ERROR = 0x80000,
    DAT_MODEL_NOT_SUPPORTED = 0x90000,
    DAT_PROVIDER_NOT_FOUND = 0xa0000,
    DAT_PRIVILEGES_VIOLATION = 0xb0000,
    DAT_PROTECTION_VIOLATION = 0xc0000,
    DAT_QUEUE_EMPTY = 0xd0000,
    DAT_QUEUE_FULL = 0xe0000,
    DAT_TIMEOUT_EXPIRED = 0xf0000,
    DAT_PROVIDER_ALREADY_REGISTERED = 0x100000,
    DAT_PROVIDER_IN_USE = 0x110000,
    DAT_INVALID_ADDRESS = 0x120000,
    DAT_INTERRUPTED_CALL = 0x130000,
    DAT_CONN_QUAL_UNAVAILABLE = 0x140000,
    DAT_RESERVED_LMR = 0x150000,
    DAT_PORT_IN_USE = 0x160000,
    DAT_COMM_NOT_SUPPORTED = 0x170000,
    DAT_EXTENSION_BASE = 0x10000000,
    DAT_NOT_IMPLEMENTED = 0x3fff0000
} DAT_RETURN_TYPE;

/* Which argument, resource or state was at fault. */
typedef enum dat_return_subtype {
    DAT_NO_SUBTYPE = 0,
    DAT_SUB_INTERRUPTED = 1,
    DAT_RESOURCE_MEMORY = 2,
    DAT_RESOURCE_DEVICE = 3,
    DAT_RESOURCE_TEP = 4,
    DAT_RESOURCE_TEVD = 5,
    DAT_RESOURCE_PROTECTION_DOMAIN = 6,
    DAT_RESOURCE_MEMORY_REGION = 7,
    DAT_RESOURCE_ERROR_HANDLER = 8,
    DAT_RESOURCE_CREDITS = 9,
    DAT_RESOURCE_SRQ = 10,
    DAT_INVALID_HANDLE_IA = 11,
    DAT_INVALID_HANDLE_EP = 12,
    DAT_INVALID_HANDLE_LMR = 13,
    DAT_INVALID_HANDLE_RMR = 14,
    DAT_INVALID_HANDLE_PZ = 15,
    DAT_INVALID_HANDLE_PSP = 16,
    DAT_INVALID_HANDLE_RSP = 17,
    DAT_INVALID_HANDLE_CR = 18,
    DAT_INVALID_HANDLE_CNO = 19,
    DAT_INVALID_HANDLE_EVD_CR = 20,
    DAT_INVALID_HANDLE_EVD_REQUEST = 21,
    DAT_INVALID_HANDLE_EVD_RECV = 22,
    DAT_INVALID_HANDLE_EVD_CONN = 23,
    DAT_INVALID_HANDLE_EVD_ASYNC = 24,
    DAT_INVALID_HANDLE_SRQ = 25,
    DAT_INVALID_HANDLE_CSP = 26,
    DAT_INVALID_HANDLE1 = 27,
    DAT_INVALID_HANDLE2 = 28,
    DAT_INVALID_HANDLE3 = 29,
    DAT_INVALID_HANDLE4 = 30,
    DAT_INVALID_HANDLE5 = 31,
    DAT_INVALID_HANDLE6 = 32,
    DAT_INVALID_HANDLE7 = 33,
    DAT_INVALID_HANDLE8 = 34,
    DAT_INVALID_HANDLE9 = 35,
    DAT_INVALID_HANDLE10 = 36,
    DAT_INVALID_ARG1 = 37,
    DAT_INVALID_ARG2 = 38,
    DAT_INVALID_ARG3 = 39,
    DAT_INVALID_ARG4 = 40,
    DAT_INVALID_ARG5 = 41,
    DAT_INVALID_ARG6 = 42,
    DAT_INVALID_ARG7 = 43,
    DAT_INVALID_ARG8 = 44,
    DAT_INVALID_ARG9 = 45,
    DAT_INVALID_ARG10 = 46,
    DAT_INVALID_STATE_EP_UNCONNECTED = 47,
    DAT_INVALID_STATE_EP_ACTCONNPENDING = 48,
    DAT_INVALID_STATE_EP_PASSCONNPENDING = 49,
    DAT_INVALID_STATE_EP_TENTCONNPENDING = 50,
    DAT_INVALID_STATE_EP_CONNECTED = 51,
    DAT_INVALID_STATE_EP_DISCONNECTED = 52,
    DAT_INVALID_STATE_EP_RESERVED = 53,
    DAT_INVALID_STATE_EP_COMPLPENDING = 54,
    DAT_INVALID_STATE_EP_DISCPENDING = 55,
    DAT_INVALID_STATE_EP_PROVIDERCONTROL = 56,
    DAT_INVALID_STATE_EP_NOTREADY = 57,
    DAT_INVALID_STATE_EP_RECV_WATERMARK = 58,
    DAT_INVALID_STATE_EP_PZ = 59,
    DAT_INVALID_STATE_EP_EVD_REQUEST = 60,
    DAT_INVALID_STATE_EP_EVD_RECV = 61,
    DAT_INVALID_STATE_EP_EVD_CONNECT = 62,
    DAT_INVALID_STATE_EP_UNCONFIGURED = 63,
    DAT_INVALID_STATE_EP_UNCONFRESERVED = 64,
    DAT_INVALID_STATE_EP_UNCONFPASSIVE = 65,
    DAT_INVALID_STATE_EP_UNCONFTENTATIVE = 66,
    DAT_INVALID_STATE_CNO_IN_USE = 67,
    DAT_INVALID_STATE_CNO_DEAD = 68,
    DAT_INVALID_STATE_EVD_OPEN = 69,
    DAT_INVALID_STATE_EVD_ENABLED = 70,
    DAT_INVALID_STATE_EVD_DISABLED = 71,
    DAT_INVALID_STATE_EVD_WAITABLE = 72,
    DAT_INVALID_STATE_EVD_UNWAITABLE = 73,
    DAT_INVALID_STATE_EVD_IN_USE = 74,
    DAT_INVALID_STATE_EVD_CONFIG_NOTIFY = 75,
    DAT_INVALID_STATE_EVD_CONFIG_SOLICITED = 76,
    DAT_INVALID_STATE_EVD_CONFIG_THRESHOLD = 77,
    DAT_INVALID_STATE_EVD_WAITER = 78,
    DAT_INVALID_STATE_EVD_ASYNC = 79,
    DAT_INVALID_STATE_IA_IN_USE = 80,
    DAT_INVALID_STATE_LMR_IN_USE = 81,
    DAT_INVALID_STATE_LMR_FREE = 82,
    DAT_INVALID_STATE_PZ_IN_USE = 83,
    DAT_INVALID_STATE_PZ_FREE = 84,
    DAT_INVALID_STATE_SRQ_OPERATIONAL = 85,
    DAT_INVALID_STATE_SRQ_ERROR = 86,
    DAT_INVALID_STATE_SRQ_IN_USE = 87,
    DAT_INVALID_STATE_SRQ_SHUTDOWN = 88,
    DAT_PRIVILEGES_READ = 89,
    DAT_PRIVILEGES_WRITE = 90,
    DAT_PRIVILEGES_RDMA_READ = 91,
    DAT_PRIVILEGES_RDMA_WRITE = 92,
    DAT_PROTECTION_READ = 93,
    DAT_PROTECTION_WRITE = 94,
    DAT_PROTECTION_RDMA_READ = 95,
    DAT_PROTECTION_RDMA_WRITE = 96,
    DAT_INVALID_ADDRESS_UNSUPPORTED = 97,
    DAT_INVALID_ADDRESS_UNREACHABLE = 98,
    DAT_INVALID_ADDRESS_MALFORMED = 99,
    DAT_NAME_NOT_REGISTERED = 100,
    DAT_MAJOR_NOT_FOUND = 101,
    DAT_MINOR_NOT_FOUND = 102,
    DAT_THREAD_SAFETY_NOT_FOUND = 103
} DAT_RETURN_SUBTYPE;

/* Says which member of `DAT_REGION_DESCRIPTION` is in use. */
typedef enum dat_mem_type {
    DAT_MEM_TYPE_VIRTUAL = 0,
    DAT_MEM_TYPE_LMR = 1,
    DAT_MEM_TYPE_SHARED_VIRTUAL = 2
} DAT_MEM_TYPE;

/* The accesses that a region allows. */
typedef enum dat_mem_priv_flags {
    DAT_MEM_PRIV_NONE_FLAG = 0x0,
    DAT_MEM_PRIV_LOCAL_READ_FLAG = 0x1,
    DAT_MEM_PRIV_REMOTE_READ_FLAG = 0x2,
    DAT_MEM_PRIV_LOCAL_WRITE_FLAG = 0x10,
    DAT_MEM_PRIV_REMOTE_WRITE_FLAG = 0x20,
    DAT_MEM_PRIV_ALL_FLAG = 0x33,
    DAT_MEM_PRIV_EXTENSION_BASE = 64
} DAT_MEM_PRIV_FLAGS;

/* Whether a peer addresses a region by virtual address or from zero. */
typedef enum dat_va_type {
    DAT_VA_TYPE_VA = 0,
    DAT_VA_TYPE_ZB = 1
} DAT_VA_TYPE;

/* The endpoints through which an RMR can be reached. */
typedef enum dat_rmr_scope {
    DAT_RMR_SCOPE_EP = 0,
    DAT_RMR_SCOPE_PZ = 1,
    DAT_RMR_SCOPE_ANY = 2
} DAT_RMR_SCOPE;

typedef enum dat_pz_param_mask {
    DAT_PZ_FIELD_IA_HANDLE = 0x1,
    DAT_PZ_FIELD_ALL = 0x1
} DAT_PZ_PARAM_MASK;

typedef enum dat_lmr_param_mask {
    DAT_LMR_FIELD_IA_HANDLE = 0x1,
    DAT_LMR_FIELD_MEM_TYPE = 0x2,
    DAT_LMR_FIELD_REGION_DESC = 0x4,
    DAT_LMR_FIELD_LENGTH = 0x8,
    DAT_LMR_FIELD_PZ_HANDLE = 0x10,
    DAT_LMR_FIELD_MEM_PRIV = 0x20,
    DAT_LMR_FIELD_VA_TYPE = 0x40,
    DAT_LMR_FIELD_LMR_CONTEXT = 0x80,
    DAT_LMR_FIELD_RMR_CONTEXT = 0x100,
    DAT_LMR_FIELD_REGISTERED_SIZE = 0x200,
    DAT_LMR_FIELD_REGISTERED_ADDRESS = 0x400,
    DAT_LMR_FIELD_ALL = 0x7ff
} DAT_LMR_PARAM_MASK;

typedef enum dat_rmr_param_mask {
    DAT_RMR_FIELD_IA_HANDLE = 0x1,
    DAT_RMR_FIELD_PZ_HANDLE = 0x2,
    DAT_RMR_FIELD_LMR_TRIPLET = 0x4,
    DAT_RMR_FIELD_MEM_PRIV = 0x8,
    DAT_RMR_FIELD_RMR_CONTEXT = 0x10,
    DAT_RMR_FIELD_RMR_SCOPE = 0x20,
    DAT_RMR_FIELD_VA_TYPE = 0x40,
    DAT_RMR_FIELD_ALL = 0x7f
} DAT_RMR_PARAM_MASK;

/* The family of extension calls that an adapter answers. */
typedef enum dat_extension {
    DAT_EXTENSION_NONE = 0,
    DAT_EXTENSION_IB = 1,
    DAT_EXTENSION_IW = 2
} DAT_EXTENSION;

/* Who may touch a segment list once a post has returned. */
typedef enum dat_iov_ownership {
    DAT_IOV_CONSUMER = 0,
    DAT_IOV_PROVIDER_NOMOD = 1,
    DAT_IOV_PROVIDER_MOD = 2
} DAT_IOV_OWNERSHIP;

/* Whether the provider makes endpoints for incoming requests. */
typedef enum dat_ep_creator_for_psp {
    DAT_PSP_CREATES_EP_NEVER = 0,
    DAT_PSP_CREATES_EP_IFASKED = 1,
    DAT_PSP_CREATES_EP_ALWAYS = 2
} DAT_EP_CREATOR_FOR_PSP;

typedef enum dat_pz_support {
    DAT_PZ_UNIQUE = 0,
    DAT_PZ_SHAREABLE = 1
} DAT_PZ_SUPPORT;

/* Whether two adapters are paths to the same hardware. */
typedef enum dat_ha_relationship {
    DAT_HA_FALSE = 0,
    DAT_HA_TRUE = 1,
    DAT_HA_UNKNOWN = 2,
    DAT_HA_CONFLICTING = 3,
    DAT_HA_EXTENSION_BASE = 4
} DAT_HA_RELATIONSHIP;

/* How a posted operation is ordered and reported. */
typedef enum dat_completion_flags {
    DAT_COMPLETION_DEFAULT_FLAG = 0x0,
    DAT_COMPLETION_SUPPRESS_FLAG = 0x1,
    DAT_COMPLETION_SOLICITED_WAIT_FLAG = 0x2,
    DAT_COMPLETION_UNSIGNALLED_FLAG = 0x4,
    DAT_COMPLETION_BARRIER_FENCE_FLAG = 0x8,
    DAT_COMPLETION_EVD_THRESHOLD_FLAG = 0x10,
    DAT_COMPLETION_LMR_INVALIDATE_FENCE_FLAG = 0x20
} DAT_COMPLETION_FLAGS;

typedef enum dat_service_type {
    DAT_SERVICE_TYPE_RC = 0,
    DAT_SERVICE_TYPE_EXTENSION_BASE = 1
} DAT_SERVICE_TYPE;

typedef enum dat_ep_state {
    DAT_EP_STATE_UNCONNECTED = 0,
    DAT_EP_STATE_UNCONFIGURED_UNCONNECTED = 1,
    DAT_EP_STATE_RESERVED = 2,
    DAT_EP_STATE_UNCONFIGURED_RESERVED = 3,
    DAT_EP_STATE_PASSIVE_CONNECTION_PENDING = 4,
    DAT_EP_STATE_UNCONFIGURED_PASSIVE = 5,
    DAT_EP_STATE_ACTIVE_CONNECTION_PENDING = 6,
    DAT_EP_STATE_TENTATIVE_CONNECTION_PENDING = 7,
    DAT_EP_STATE_UNCONFIGURED_TENTATIVE = 8,
    DAT_EP_STATE_CONNECTED = 9,
    DAT_EP_STATE_DISCONNECT_PENDING = 10,
    DAT_EP_STATE_DISCONNECTED = 11,
    DAT_EP_STATE_COMPLETION_PENDING = 12,
    DAT_EP_STATE_CONNECTED_SINGLE_PATH = 13,
    DAT_EP_STATE_CONNECTED_MULTI_PATH = 14
} DAT_EP_STATE;

typedef enum dat_srq_state {
    DAT_SRQ_STATE_ERROR = 0,
    DAT_SRQ_STATE_OPERATIONAL = 1,
    DAT_SRQ_STATE_SHUTDOWN = 2
} DAT_SRQ_STATE;

typedef enum dat_srq_param_mask {
    DAT_SRQ_FIELD_IA_HANDLE = 0x1,
    DAT_SRQ_FIELD_SRQ_STATE = 0x2,
    DAT_SRQ_FIELD_PZ_HANDLE = 0x4,
    DAT_SRQ_FIELD_MAX_RECV_DTO = 0x8,
    DAT_SRQ_FIELD_MAX_RECV_IOV = 0x10,
    DAT_SRQ_FIELD_LOW_WATERMARK = 0x20,
    DAT_SRQ_FIELD_AVAILABLE_DTO_COUNT = 0x40,
    DAT_SRQ_FIELD_OUTSTANDING_DTO_COUNT = 0x80,
    DAT_SRQ_FIELD_ALL = 0xff
} DAT_SRQ_PARAM_MASK;

typedef enum dat_connect_flags {
    DAT_CONNECT_DEFAULT_FLAG = 0x0,
    DAT_CONNECT_MULTIPATH_REQUESTED_FLAG = 0x1,
    DAT_CONNECT_MULTIPATH_REQUIRED_FLAG = 0x2
} DAT_CONNECT_FLAGS;

/* Who supplies the endpoint for an incoming request. */
typedef enum dat_psp_flags {
    DAT_PSP_CONSUMER_FLAG = 0x0,
    DAT_PSP_PROVIDER_FLAG = 0x1
} DAT_PSP_FLAGS;

typedef enum dat_psp_param_mask {
    DAT_PSP_FIELD_IA_HANDLE = 0x1,
    DAT_PSP_FIELD_CONN_QUAL = 0x2,
    DAT_PSP_FIELD_EVD_HANDLE = 0x4,
    DAT_PSP_FIELD_PSP_FLAGS = 0x8,
    DAT_PSP_FIELD_ALL = 0xf
} DAT_PSP_PARAM_MASK;

typedef enum dat_rsp_param_mask {
    DAT_RSP_FIELD_IA_HANDLE = 0x1,
    DAT_RSP_FIELD_CONN_QUAL = 0x2,
    DAT_RSP_FIELD_EVD_HANDLE = 0x4,
    DAT_RSP_FIELD_EP_HANDLE = 0x8,
    DAT_RSP_FIELD_ALL = 0xf
} DAT_RSP_PARAM_MASK;

typedef enum dat_csp_param_mask {
    DAT_CSP_FIELD_IA_HANDLE = 0x1,
    DAT_CSP_FIELD_COMM = 0x2,
    DAT_CSP_FIELD_IA_ADDRESS = 0x4,
    DAT_CSP_FIELD_EVD_HANDLE = 0x8,
    DAT_CSP_FIELD_ALL = 0xf
} DAT_CSP_PARAM_MASK;

typedef enum dat_cr_param_mask {
    DAT_CR_FIELD_REMOTE_IA_ADDRESS_PTR = 0x1,
    DAT_CR_FIELD_REMOTE_PORT_QUAL = 0x2,
    DAT_CR_FIELD_PRIVATE_DATA_SIZE = 0x4,
    DAT_CR_FIELD_PRIVATE_DATA = 0x8,
    DAT_CR_FIELD_LOCAL_EP_HANDLE = 0x10,
    DAT_CR_FIELD_ALL = 0x1f
} DAT_CR_PARAM_MASK;

typedef enum dat_dto_completion_status {
    DAT_DTO_SUCCESS = 0,
    DAT_DTO_ERR_FLUSHED = 1,
    DAT_DTO_ERR_LOCAL_LENGTH = 2,
    DAT_DTO_ERR_LOCAL_EP = 3,
    DAT_DTO_ERR_LOCAL_PROTECTION = 4,
    DAT_DTO_ERR_BAD_RESPONSE = 5,
    DAT_DTO_ERR_REMOTE_ACCESS = 6,
    DAT_DTO_ERR_REMOTE_RESPONDER = 7,
    DAT_DTO_ERR_TRANSPORT = 8,
    DAT_DTO_ERR_RECEIVER_NOT_READY = 9,
    DAT_DTO_ERR_PARTIAL_PACKET = 10,
    DAT_RMR_OPERATION_FAILED = 11,
    DAT_DTO_ERR_LOCAL_MM_ERROR = 12
} DAT_DTO_COMPLETION_STATUS;

/* Says which member of `DAT_EVENT_DATA` is in use. */
typedef enum dat_event_number {
    DAT_DTO_COMPLETION_EVENT = 1,
    DAT_RMR_BIND_COMPLETION_EVENT = 0x1001,
    DAT_CONNECTION_REQUEST_EVENT = 0x2001,
    DAT_CONNECTION_EVENT_ESTABLISHED = 0x4001,
    DAT_CONNECTION_EVENT_PEER_REJECTED = 0x4002,
    DAT_CONNECTION_EVENT_NON_PEER_REJECTED = 0x4003,
    DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR = 0x4004,
    DAT_CONNECTION_EVENT_DISCONNECTED = 0x4005,
    DAT_CONNECTION_EVENT_BROKEN = 0x4006,
    DAT_CONNECTION_EVENT_TIMED_OUT = 0x4007,
    DAT_CONNECTION_EVENT_UNREACHABLE = 0x4008,
    DAT_ASYNC_ERROR_EVD_OVERFLOW = 0x8001,
    DAT_ASYNC_ERROR_IA_CATASTROPHIC = 0x8002,
    DAT_ASYNC_ERROR_EP_BROKEN = 0x8003,
    DAT_ASYNC_ERROR_TIMED_OUT = 0x8004,
    DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR = 0x8005,
    DAT_HA_DOWN_TO_1 = 0x8101,
    DAT_HA_UP_TO_MULTI_PATH = 0x8102,
    DAT_SOFTWARE_EVENT = 0x10001,
    DAT_EXTENSION_EVENT = 0x20000,
    DAT_IB_EXTENSION_RANGE_BASE = 0x40000,
    DAT_IW_EXTENSION_RANGE_BASE = 0x80000
} DAT_EVENT_NUMBER;

/* The kinds of data transfer operation. */
typedef enum dat_dtos {
    DAT_DTO_SEND = 0,
    DAT_DTO_RDMA_WRITE = 1,
    DAT_DTO_RDMA_READ = 2,
    DAT_DTO_RECEIVE = 3,
    DAT_DTO_RECEIVE_WITH_INVALIDATE = 4,
    DAT_DTO_BIND_MW = 5,
    DAT_DTO_LMR_FMR = 6,
    DAT_DTO_LMR_INVALIDATE = 7,
    DAT_DTO_EXTENSION_BASE = 8
} DAT_DTOS;

typedef enum ia_async_error_reason {
    DAT_IA_CATASTROPHIC_ERROR = 0,
    DAT_IA_OTHER_ERROR = 1
} DAT_IA_ASYNC_ERROR_REASON;

typedef enum ep_async_error_reason {
    DAT_EP_TRANSFER_TO_ERROR = 0,
    DAT_EP_OTHER_ERROR = 1,
    DAT_SRQ_SOFT_HIGH_WATERMARK_EVENT = 2
} DAT_EP_ASYNC_ERROR_REASON;

typedef enum evd_async_error_reason {
    DAT_EVD_OVERFLOW_ERROR = 0,
    DAT_EVD_OTHER_ERROR = 1
} DAT_EVD_ASYNC_ERROR_REASON;

typedef enum srq_async_error_reason {
    DAT_SRQ_TRANSFER_TO_ERROR = 0,
    DAT_SRQ_OTHER_ERROR = 1,
    DAT_SRQ_LOW_WATERMARK_EVENT = 2
} DAT_SRQ_ASYNC_ERROR_REASON;

typedef enum lmr_async_error_reason {
    DAT_LMR_OTHER_ERROR = 0
} DAT_LMR_ASYNC_ERROR_REASON;

typedef enum rmr_async_error_reason {
    DAT_RMR_OTHER_ERROR = 0
} DAT_RMR_ASYNC_ERROR_REASON;

typedef enum pz_async_error_reason {
    DAT_PZ_OTHER_ERROR = 0
} DAT_PZ_ASYNC_ERROR_REASON;

/* The streams of events that a dispatcher takes. */
typedef enum dat_evd_flags {
    DAT_EVD_SOFTWARE_FLAG = 0x1,
    DAT_EVD_CR_FLAG = 0x10,
    DAT_EVD_DTO_FLAG = 0x20,
    DAT_EVD_CONNECTION_FLAG = 0x40,
    DAT_EVD_RMR_BIND_FLAG = 0x80,
    DAT_EVD_ASYNC_FLAG = 0x100,
    DAT_EVD_DEFAULT_FLAG = 0x1f0,
    DAT_EVD_EXTENSION_BASE = 0x200
} DAT_EVD_FLAGS;

typedef enum dat_evd_state {
    DAT_EVD_STATE_ENABLED = 1,
    DAT_EVD_STATE_DISABLED = 2,
    DAT_EVD_STATE_WAITABLE = 4,
    DAT_EVD_STATE_UNWAITABLE = 8,
    DAT_EVD_STATE_CONFIG_NOTIFY = 16,
    DAT_EVD_STATE_CONFIG_SOLICITED = 32,
    DAT_EVD_STATE_CONFIG_THRESHOLD = 48
} DAT_EVD_STATE;

typedef enum dat_evd_param_mask {
    DAT_EVD_FIELD_IA_HANDLE = 0x1,
    DAT_EVD_FIELD_EVD_QLEN = 0x2,
    DAT_EVD_FIELD_EVD_STATE = 0x4,
    DAT_EVD_FIELD_CNO = 0x8,
    DAT_EVD_FIELD_EVD_FLAGS = 0x10,
    DAT_EVD_FIELD_ALL = 0x1f
} DAT_EVD_PARAM_MASK;

/* Says which member of a CNO's `proxy` is in use. */
typedef enum dat_proxy_type {
    DAT_PROXY_TYPE_NONE = 0,
    DAT_PROXY_TYPE_AGENT = 1,
    DAT_PROXY_TYPE_FD = 2
} DAT_PROXY_TYPE;

/* These values are not independent bits. */
typedef enum dat_cno_param_mask {
    DAT_CNO_FIELD_IA_HANDLE = 0x1,
    DAT_CNO_FIELD_PROXY_TYPE = 0x2,
    DAT_CNO_FIELD_PROXY = 0x3,
    DAT_CNO_FIELD_ALL = 0x4
} DAT_CNO_PARAM_MASK;

typedef uint32_t DAT_UINT32;

typedef uint64_t DAT_UINT64;

#ifdef _WIN32
typedef unsigned long DAT_UVERYLONG;
#else
typedef unsigned long long DAT_UVERYLONG;
#endif

typedef void *DAT_PVOID;

typedef int DAT_COUNT;

typedef int DAT_FD;

typedef DAT_UINT64 DAT_PADDR;

typedef char *DAT_NAME_PTR;

typedef struct sockaddr DAT_SOCK_ADDR;

typedef struct sockaddr_in6 DAT_SOCK_ADDR6;

typedef DAT_SOCK_ADDR *DAT_IA_ADDRESS_PTR;

/* Microseconds. */
typedef DAT_UINT32 DAT_TIMEOUT;

/* Eight bytes of the consumer's own, which the provider hands back unread. */
typedef union dat_context {
    DAT_PVOID as_ptr;
    DAT_UINT64 as_64;
    DAT_UVERYLONG as_index;
} DAT_CONTEXT;

typedef DAT_CONTEXT DAT_DTO_COOKIE;

typedef DAT_CONTEXT DAT_RMR_COOKIE;

typedef DAT_PVOID DAT_HANDLE;

typedef DAT_HANDLE DAT_IA_HANDLE;

typedef DAT_HANDLE DAT_PZ_HANDLE;

typedef DAT_HANDLE DAT_LMR_HANDLE;

typedef DAT_HANDLE DAT_RMR_HANDLE;

typedef DAT_HANDLE DAT_EVD_HANDLE;

typedef DAT_HANDLE DAT_CNO_HANDLE;

typedef DAT_HANDLE DAT_EP_HANDLE;

typedef DAT_HANDLE DAT_SRQ_HANDLE;

typedef DAT_HANDLE DAT_PSP_HANDLE;

typedef DAT_HANDLE DAT_RSP_HANDLE;

typedef DAT_HANDLE DAT_CSP_HANDLE;

typedef DAT_HANDLE DAT_CR_HANDLE;

/* An attribute that DAT itself does not define, as two strings. */
typedef struct dat_named_attr {
    const char *name;
    const char *value;
} DAT_NAMED_ATTR;

/* The three arguments of `socket`. */
typedef struct dat_comm {
    int domain;
    int type;
    int protocol;
} DAT_COMM;

typedef uint32_t DAT_RETURN;

/* The key that names a region in local segments. */
typedef DAT_UINT32 DAT_LMR_CONTEXT;

/* The key that a peer needs to reach a region. */
typedef DAT_UINT32 DAT_RMR_CONTEXT;

typedef DAT_UINT64 DAT_VLEN;

typedef DAT_UINT64 DAT_VADDR;

typedef DAT_UINT32 DAT_SEG_LENGTH;

typedef char (*DAT_LMR_COOKIE)[DAT_LMR_COOKIE_SIZE];

/* One segment of local registered memory. */
typedef struct dat_lmr_triplet {
    DAT_VADDR virtual_address;
    DAT_SEG_LENGTH segment_length;
    DAT_LMR_CONTEXT lmr_context;
} DAT_LMR_TRIPLET;

/* One segment of a peer's registered memory. */
typedef struct dat_rmr_triplet {
    DAT_VADDR virtual_address;
    DAT_SEG_LENGTH segment_length;
    DAT_RMR_CONTEXT rmr_context;
} DAT_RMR_TRIPLET;

typedef struct dat_shared_memory {
    DAT_PVOID virtual_address;
    DAT_LMR_COOKIE shared_memory_id;
} DAT_SHARED_MEMORY;

/* The memory to register. */
typedef union dat_region_description {
    DAT_PVOID for_va;
    DAT_LMR_HANDLE for_lmr_handle;
    DAT_SHARED_MEMORY for_shared_memory;
} DAT_REGION_DESCRIPTION;

typedef struct dat_pz_param {
    DAT_IA_HANDLE ia_handle;
} DAT_PZ_PARAM;

typedef struct dat_lmr_param {
    DAT_IA_HANDLE ia_handle;
    DAT_MEM_TYPE mem_type;
    DAT_REGION_DESCRIPTION region_desc;
    DAT_VLEN length;
    DAT_PZ_HANDLE pz_handle;
    DAT_MEM_PRIV_FLAGS mem_priv;
    DAT_VA_TYPE va_type;
    DAT_LMR_CONTEXT lmr_context;
    DAT_RMR_CONTEXT rmr_context;
    DAT_VLEN registered_size;
    DAT_VADDR registered_address;
} DAT_LMR_PARAM;

typedef struct dat_rmr_param {
    DAT_IA_HANDLE ia_handle;
    DAT_PZ_HANDLE pz_handle;
    DAT_LMR_TRIPLET lmr_triplet;
    DAT_MEM_PRIV_FLAGS mem_priv;
    DAT_RMR_CONTEXT rmr_context;
    DAT_RMR_SCOPE rmr_scope;
    DAT_VA_TYPE va_type;
} DAT_RMR_PARAM;

/* The kinds of load balancing over several paths. */
typedef DAT_UINT32 DAT_HA_LB;

/* The key of one registry entry. */
typedef struct dat_provider_info {
    char ia_name[DAT_NAME_MAX_LENGTH];
    DAT_UINT32 dapl_version_major;
    DAT_UINT32 dapl_version_minor;
    DAT_BOOLEAN is_thread_safe;
} DAT_PROVIDER_INFO;

/* An adapter's identity and limits. */
typedef struct dat_ia_attr {
    char adapter_name[DAT_NAME_MAX_LENGTH];
    char vendor_name[DAT_NAME_MAX_LENGTH];
    DAT_UINT32 hardware_version_major;
    DAT_UINT32 hardware_version_minor;
    DAT_UINT32 firmware_version_major;
    DAT_UINT32 firmware_version_minor;
    DAT_IA_ADDRESS_PTR ia_address_ptr;
    DAT_COUNT max_eps;
    DAT_COUNT max_dto_per_ep;
    DAT_COUNT max_rdma_read_per_ep_in;
    DAT_COUNT max_rdma_read_per_ep_out;
    DAT_COUNT max_evds;
    DAT_COUNT max_evd_qlen;
    DAT_COUNT max_iov_segments_per_dto;
    DAT_COUNT max_lmrs;
    DAT_SEG_LENGTH max_lmr_block_size;
    DAT_VADDR max_lmr_virtual_address;
    DAT_COUNT max_pzs;
    DAT_SEG_LENGTH max_message_size;
    DAT_SEG_LENGTH max_rdma_size;
    DAT_COUNT max_rmrs;
    DAT_VADDR max_rmr_target_address;
    DAT_COUNT max_srqs;
    DAT_COUNT max_ep_per_srq;
    DAT_COUNT max_recv_per_srq;
    DAT_COUNT max_iov_segments_per_rdma_read;
    DAT_COUNT max_iov_segments_per_rdma_write;
    DAT_COUNT max_rdma_read_in;
    DAT_COUNT max_rdma_read_out;
    DAT_BOOLEAN max_rdma_read_per_ep_in_guaranteed;
    DAT_BOOLEAN max_rdma_read_per_ep_out_guaranteed;
    DAT_BOOLEAN zb_supported;
    DAT_EXTENSION extension_supported;
    DAT_COUNT extension_version;
    DAT_COUNT num_transport_attr;
    DAT_NAMED_ATTR *transport_attr;
    DAT_COUNT num_vendor_attr;
    DAT_NAMED_ATTR *vendor_attr;
} DAT_IA_ATTR;

/* Selects fields of `DAT_IA_ATTR`. */
typedef DAT_UINT64 DAT_IA_ATTR_MASK;

/* The optional behaviour that a provider has. */
typedef struct dat_provider_attr {
    char provider_name[DAT_NAME_MAX_LENGTH];
    DAT_UINT32 provider_version_major;
    DAT_UINT32 provider_version_minor;
    DAT_UINT32 dapl_version_major;
    DAT_UINT32 dapl_version_minor;
    DAT_MEM_TYPE lmr_mem_types_supported;
    DAT_IOV_OWNERSHIP iov_ownership_on_return;
    DAT_QOS dat_qos_supported;
    DAT_COMPLETION_FLAGS completion_flags_supported;
    DAT_BOOLEAN is_thread_safe;
    DAT_COUNT max_private_data_size;
    DAT_BOOLEAN supports_multipath;
    DAT_EP_CREATOR_FOR_PSP ep_creator;
    DAT_PZ_SUPPORT pz_support;
    DAT_UINT32 optimal_buffer_alignment;
    DAT_BOOLEAN evd_stream_merging_supported[6][6];
    DAT_BOOLEAN srq_supported;
    DAT_COUNT srq_watermarks_supported;
    DAT_BOOLEAN srq_ep_pz_difference_supported;
    DAT_COUNT srq_info_supported;
    DAT_COUNT ep_recv_info_supported;
    DAT_BOOLEAN lmr_sync_req;
    DAT_BOOLEAN dto_async_return_guaranteed;
    DAT_BOOLEAN rdma_write_for_rdma_read_req;
    DAT_BOOLEAN rdma_read_lmr_rmr_context_exposure;
    DAT_RMR_SCOPE rmr_scope_supported;
    DAT_BOOLEAN is_signal_safe;
    DAT_BOOLEAN ha_supported;
    DAT_HA_LB ha_loadbalancing;
    DAT_COUNT num_provider_specific_attr;
    DAT_NAMED_ATTR *provider_specific_attr;
} DAT_PROVIDER_ATTR;

/* Selects fields of `DAT_PROVIDER_ATTR`. */
typedef DAT_UINT64 DAT_PROVIDER_ATTR_MASK;

/* The sizes and behaviour that a consumer asks of an endpoint. */
typedef struct dat_ep_attr {
    DAT_SERVICE_TYPE service_type;
    DAT_SEG_LENGTH max_message_size;
    DAT_SEG_LENGTH max_rdma_size;
    DAT_QOS qos;
    DAT_COMPLETION_FLAGS recv_completion_flags;
    DAT_COMPLETION_FLAGS request_completion_flags;
    DAT_COUNT max_recv_dtos;
    DAT_COUNT max_request_dtos;
    DAT_COUNT max_recv_iov;
    DAT_COUNT max_request_iov;
    DAT_COUNT max_rdma_read_in;
    DAT_COUNT max_rdma_read_out;
    DAT_COUNT srq_soft_hw;
    DAT_COUNT max_rdma_read_iov;
    DAT_COUNT max_rdma_write_iov;
    DAT_COUNT ep_transport_specific_count;
    DAT_NAMED_ATTR *ep_transport_specific;
    DAT_COUNT ep_provider_specific_count;
    DAT_NAMED_ATTR *ep_provider_specific;
} DAT_EP_ATTR;

typedef DAT_UINT64 DAT_PORT_QUAL;

typedef struct dat_ep_param {
    DAT_IA_HANDLE ia_handle;
    DAT_EP_STATE ep_state;
    DAT_COMM comm;
    DAT_IA_ADDRESS_PTR local_ia_address_ptr;
    DAT_PORT_QUAL local_port_qual;
    DAT_IA_ADDRESS_PTR remote_ia_address_ptr;
    DAT_PORT_QUAL remote_port_qual;
    DAT_PZ_HANDLE pz_handle;
    DAT_EVD_HANDLE recv_evd_handle;
    DAT_EVD_HANDLE request_evd_handle;
    DAT_EVD_HANDLE connect_evd_handle;
    DAT_SRQ_HANDLE srq_handle;
    DAT_EP_ATTR ep_attr;
} DAT_EP_PARAM;

/* Selects fields of `DAT_EP_PARAM`. */
typedef DAT_UINT64 DAT_EP_PARAM_MASK;

typedef struct dat_srq_attr {
    DAT_COUNT max_recv_dtos;
    DAT_COUNT max_recv_iov;
    DAT_COUNT low_watermark;
} DAT_SRQ_ATTR;

typedef struct dat_srq_param {
    DAT_IA_HANDLE ia_handle;
    DAT_SRQ_STATE srq_state;
    DAT_PZ_HANDLE pz_handle;
    DAT_COUNT max_recv_dtos;
    DAT_COUNT max_recv_iov;
    DAT_COUNT low_watermark;
    DAT_COUNT available_dto_count;
    DAT_COUNT outstanding_dto_count;
} DAT_SRQ_PARAM;

/* What a service point listens on, like a TCP port. */
typedef DAT_UINT64 DAT_CONN_QUAL;

/* Any service point. */
typedef union dat_sp_handle {
    DAT_RSP_HANDLE rsp_handle;
    DAT_PSP_HANDLE psp_handle;
    DAT_CSP_HANDLE csp_handle;
} DAT_SP_HANDLE;

typedef struct dat_psp_param {
    DAT_IA_HANDLE ia_handle;
    DAT_CONN_QUAL conn_qual;
    DAT_EVD_HANDLE evd_handle;
    DAT_PSP_FLAGS psp_flags;
} DAT_PSP_PARAM;

typedef struct dat_rsp_param {
    DAT_IA_HANDLE ia_handle;
    DAT_CONN_QUAL conn_qual;
    DAT_EVD_HANDLE evd_handle;
    DAT_EP_HANDLE ep_handle;
} DAT_RSP_PARAM;

typedef struct dat_csp_param {
    DAT_IA_HANDLE ia_handle;
    DAT_COMM *comm;
    DAT_IA_ADDRESS_PTR address_ptr;
    DAT_EVD_HANDLE evd_handle;
} DAT_CSP_PARAM;

typedef struct dat_cr_param {
    DAT_IA_ADDRESS_PTR remote_ia_address_ptr;
    DAT_PORT_QUAL remote_port_qual;
    DAT_COUNT private_data_size;
    DAT_PVOID private_data;
    DAT_EP_HANDLE local_ep_handle;
} DAT_CR_PARAM;

typedef DAT_DTO_COMPLETION_STATUS DAT_RMR_BIND_COMPLETION_STATUS;

typedef void (*DAT_AGENT_FUNC)(DAT_PVOID instance_data, DAT_EVD_HANDLE evd);

typedef struct dat_dto_completion_event_data {
    DAT_EP_HANDLE ep_handle;
    DAT_DTO_COOKIE user_cookie;
    DAT_DTO_COMPLETION_STATUS status;
    DAT_SEG_LENGTH transfered_length;
    DAT_DTOS operation;
    DAT_RMR_CONTEXT rmr_context;
} DAT_DTO_COMPLETION_EVENT_DATA;

typedef struct dat_rmr_bind_completion_event_data {
    DAT_RMR_HANDLE rmr_handle;
    DAT_RMR_COOKIE user_cookie;
    DAT_DTO_COMPLETION_STATUS status;
} DAT_RMR_BIND_COMPLETION_EVENT_DATA;

typedef struct dat_cr_arrival_event_data {
    DAT_SP_HANDLE sp_handle;
    DAT_IA_ADDRESS_PTR local_ia_address_ptr;
    DAT_CONN_QUAL conn_qual;
    DAT_CR_HANDLE cr_handle;
    DAT_BOOLEAN truncate_flag;
} DAT_CR_ARRIVAL_EVENT_DATA;

typedef struct dat_connection_event_data {
    DAT_EP_HANDLE ep_handle;
    DAT_COUNT private_data_size;
    DAT_PVOID private_data;
} DAT_CONNECTION_EVENT_DATA;

typedef struct dat_asynch_error_event_data {
    DAT_HANDLE dat_handle;
    DAT_COUNT reason;
} DAT_ASYNCH_ERROR_EVENT_DATA;

typedef struct dat_software_event_data {
    DAT_PVOID pointer;
} DAT_SOFTWARE_EVENT_DATA;

typedef union dat_event_data {
    DAT_DTO_COMPLETION_EVENT_DATA dto_completion_event_data;
    DAT_RMR_BIND_COMPLETION_EVENT_DATA rmr_completion_event_data;
    DAT_CR_ARRIVAL_EVENT_DATA cr_arrival_event_data;
    DAT_CONNECTION_EVENT_DATA connect_event_data;
    DAT_ASYNCH_ERROR_EVENT_DATA asynch_error_event_data;
    DAT_SOFTWARE_EVENT_DATA software_event_data;
} DAT_EVENT_DATA;

/* For an IB extension event, `event_extension_data` holds a `DAT_IB_EXTENSION_EVENT_DATA`. */
typedef struct dat_event {
    DAT_EVENT_NUMBER event_number;
    DAT_EVD_HANDLE evd_handle;
    DAT_EVENT_DATA event_data;
    DAT_UINT64 event_extension_data[8];
} DAT_EVENT;

typedef struct dat_evd_param {
    DAT_IA_HANDLE ia_handle;
    DAT_COUNT evd_qlen;
    DAT_EVD_STATE evd_state;
    DAT_CNO_HANDLE cno_handle;
    DAT_EVD_FLAGS evd_flags;
} DAT_EVD_PARAM;

/* A function that a CNO calls when it is triggered. */
typedef struct dat_os_wait_proxy_agent {
    DAT_PVOID instance_data;
    DAT_AGENT_FUNC proxy_agent_func;
} DAT_OS_WAIT_PROXY_AGENT;

typedef union dat_cno_proxy {
    DAT_OS_WAIT_PROXY_AGENT agent;
    DAT_FD fd;
    DAT_PVOID none;
} DAT_CNO_PROXY;

typedef struct dat_cno_param {
    DAT_IA_HANDLE ia_handle;
    DAT_PROXY_TYPE proxy_type;
    DAT_CNO_PROXY proxy;
} DAT_CNO_PARAM;

DAT_RETURN dat_ia_query(DAT_IA_HANDLE ia,
                        DAT_EVD_HANDLE *async_evd,
                        DAT_IA_ATTR_MASK ia_mask,
                        DAT_IA_ATTR *ia_attr,
                        DAT_PROVIDER_ATTR_MASK provider_mask,
                        DAT_PROVIDER_ATTR *provider_attr);

DAT_RETURN dat_set_consumer_context(DAT_HANDLE handle, DAT_CONTEXT context);

DAT_RETURN dat_get_consumer_context(DAT_HANDLE handle, DAT_CONTEXT *context);

DAT_RETURN dat_get_handle_type(DAT_HANDLE handle, DAT_HANDLE_TYPE *handle_type);

DAT_RETURN dat_cno_create(DAT_IA_HANDLE ia, DAT_OS_WAIT_PROXY_AGENT agent, DAT_CNO_HANDLE *cno);

DAT_RETURN dat_cno_modify_agent(DAT_CNO_HANDLE cno, DAT_OS_WAIT_PROXY_AGENT agent);

DAT_RETURN dat_cno_query(DAT_CNO_HANDLE cno, DAT_CNO_PARAM_MASK mask, DAT_CNO_PARAM *param);

DAT_RETURN dat_cno_free(DAT_CNO_HANDLE cno);

DAT_RETURN dat_cno_wait(DAT_CNO_HANDLE cno, DAT_TIMEOUT timeout, DAT_EVD_HANDLE *evd);

DAT_RETURN dat_cr_query(DAT_CR_HANDLE cr, DAT_CR_PARAM_MASK mask, DAT_CR_PARAM *param);

DAT_RETURN dat_cr_accept(DAT_CR_HANDLE cr, DAT_EP_HANDLE ep, DAT_COUNT private_size, DAT_PVOID private_data);

DAT_RETURN dat_cr_reject(DAT_CR_HANDLE cr, DAT_COUNT private_size, DAT_PVOID private_data);

DAT_RETURN dat_cr_handoff(DAT_CR_HANDLE cr, DAT_CONN_QUAL qualifier);

DAT_RETURN dat_evd_create(DAT_IA_HANDLE ia,
                          DAT_COUNT length,
                          DAT_CNO_HANDLE cno,
                          DAT_EVD_FLAGS flags,
                          DAT_EVD_HANDLE *evd);

DAT_RETURN dat_evd_query(DAT_EVD_HANDLE evd, DAT_EVD_PARAM_MASK mask, DAT_EVD_PARAM *param);

DAT_RETURN dat_evd_modify_cno(DAT_EVD_HANDLE evd, DAT_CNO_HANDLE cno);

DAT_RETURN dat_evd_enable(DAT_EVD_HANDLE evd);

DAT_RETURN dat_evd_disable(DAT_EVD_HANDLE evd);

DAT_RETURN dat_evd_wait(DAT_EVD_HANDLE evd,
                        DAT_TIMEOUT timeout,
                        DAT_COUNT threshold,
                        DAT_EVENT *event,
                        DAT_COUNT *remaining);

DAT_RETURN dat_evd_resize(DAT_EVD_HANDLE evd, DAT_COUNT length);

DAT_RETURN dat_evd_post_se(DAT_EVD_HANDLE evd, const DAT_EVENT *event);

DAT_RETURN dat_evd_dequeue(DAT_EVD_HANDLE evd, DAT_EVENT *event);

DAT_RETURN dat_evd_free(DAT_EVD_HANDLE evd);

DAT_RETURN dat_ep_create(DAT_IA_HANDLE ia,
                         DAT_PZ_HANDLE pz,
                         DAT_EVD_HANDLE recv_evd,
                         DAT_EVD_HANDLE request_evd,
                         DAT_EVD_HANDLE connect_evd,
                         const DAT_EP_ATTR *attr,
                         DAT_EP_HANDLE *ep);

DAT_RETURN dat_ep_query(DAT_EP_HANDLE ep, DAT_EP_PARAM_MASK mask, DAT_EP_PARAM *param);

DAT_RETURN dat_ep_modify(DAT_EP_HANDLE ep, DAT_EP_PARAM_MASK mask, const DAT_EP_PARAM *param);

DAT_RETURN dat_ep_connect(DAT_EP_HANDLE ep,
                          DAT_IA_ADDRESS_PTR address,
                          DAT_CONN_QUAL qualifier,
                          DAT_TIMEOUT timeout,
                          DAT_COUNT private_size,
                          DAT_PVOID private_data,
                          DAT_QOS qos,
                          DAT_CONNECT_FLAGS flags);

DAT_RETURN dat_ep_dup_connect(DAT_EP_HANDLE ep,
                              DAT_EP_HANDLE model,
                              DAT_TIMEOUT timeout,
                              DAT_COUNT private_size,
                              DAT_PVOID private_data,
                              DAT_QOS qos);

DAT_RETURN dat_ep_disconnect(DAT_EP_HANDLE ep, DAT_CLOSE_FLAGS flags);

DAT_RETURN dat_ep_post_send(DAT_EP_HANDLE ep,
                            DAT_COUNT count,
                            DAT_LMR_TRIPLET *local,
                            DAT_DTO_COOKIE cookie,
                            DAT_COMPLETION_FLAGS flags);

DAT_RETURN dat_ep_post_recv(DAT_EP_HANDLE ep,
                            DAT_COUNT count,
                            DAT_LMR_TRIPLET *local,
                            DAT_DTO_COOKIE cookie,
                            DAT_COMPLETION_FLAGS flags);

DAT_RETURN dat_ep_post_rdma_read(DAT_EP_HANDLE ep,
                                 DAT_COUNT count,
                                 DAT_LMR_TRIPLET *local,
                                 DAT_DTO_COOKIE cookie,
                                 const DAT_RMR_TRIPLET *remote,
                                 DAT_COMPLETION_FLAGS flags);

DAT_RETURN dat_ep_post_rdma_write(DAT_EP_HANDLE ep,
                                  DAT_COUNT count,
                                  DAT_LMR_TRIPLET *local,
                                  DAT_DTO_COOKIE cookie,
                                  const DAT_RMR_TRIPLET *remote,
                                  DAT_COMPLETION_FLAGS flags);

DAT_RETURN dat_ep_get_status(DAT_EP_HANDLE ep, DAT_EP_STATE *state, DAT_BOOLEAN *recv_idle, DAT_BOOLEAN *request_idle);

DAT_RETURN dat_ep_free(DAT_EP_HANDLE ep);

DAT_RETURN dat_lmr_create(DAT_IA_HANDLE ia,
                          DAT_MEM_TYPE mem_type,
                          DAT_REGION_DESCRIPTION region,
                          DAT_VLEN length,
                          DAT_PZ_HANDLE pz,
                          DAT_MEM_PRIV_FLAGS privileges,
                          DAT_VA_TYPE va_type,
                          DAT_LMR_HANDLE *lmr,
                          DAT_LMR_CONTEXT *lmr_context,
                          DAT_RMR_CONTEXT *rmr_context,
                          DAT_VLEN *registered_length,
                          DAT_VADDR *registered_address);

DAT_RETURN dat_lmr_query(DAT_LMR_HANDLE lmr, DAT_LMR_PARAM_MASK mask, DAT_LMR_PARAM *param);

DAT_RETURN dat_lmr_free(DAT_LMR_HANDLE lmr);

DAT_RETURN dat_rmr_create(DAT_PZ_HANDLE pz, DAT_RMR_HANDLE *rmr);

DAT_RETURN dat_rmr_query(DAT_RMR_HANDLE rmr, DAT_RMR_PARAM_MASK mask, DAT_RMR_PARAM *param);

DAT_RETURN dat_rmr_bind(DAT_RMR_HANDLE rmr,
                        DAT_LMR_HANDLE lmr,
                        const DAT_LMR_TRIPLET *local,
                        DAT_MEM_PRIV_FLAGS privileges,
                        DAT_VA_TYPE va_type,
                        DAT_EP_HANDLE ep,
                        DAT_RMR_COOKIE cookie,
                        DAT_COMPLETION_FLAGS flags,
                        DAT_RMR_CONTEXT *rmr_context);

DAT_RETURN dat_rmr_free(DAT_RMR_HANDLE rmr);

DAT_RETURN dat_psp_create(DAT_IA_HANDLE ia,
                          DAT_CONN_QUAL qualifier,
                          DAT_EVD_HANDLE evd,
                          DAT_PSP_FLAGS flags,
                          DAT_PSP_HANDLE *psp);

DAT_RETURN dat_psp_query(DAT_PSP_HANDLE psp, DAT_PSP_PARAM_MASK mask, DAT_PSP_PARAM *param);

DAT_RETURN dat_psp_free(DAT_PSP_HANDLE psp);

DAT_RETURN dat_rsp_create(DAT_IA_HANDLE ia,
                          DAT_CONN_QUAL qualifier,
                          DAT_EP_HANDLE ep,
                          DAT_EVD_HANDLE evd,
                          DAT_RSP_HANDLE *rsp);

DAT_RETURN dat_rsp_query(DAT_RSP_HANDLE rsp, DAT_RSP_PARAM_MASK mask, DAT_RSP_PARAM *param);

DAT_RETURN dat_rsp_free(DAT_RSP_HANDLE rsp);

DAT_RETURN dat_pz_create(DAT_IA_HANDLE ia, DAT_PZ_HANDLE *pz);

DAT_RETURN dat_pz_query(DAT_PZ_HANDLE pz, DAT_PZ_PARAM_MASK mask, DAT_PZ_PARAM *param);

DAT_RETURN dat_pz_free(DAT_PZ_HANDLE pz);

DAT_RETURN dat_psp_create_any(DAT_IA_HANDLE ia,
                              DAT_CONN_QUAL *qualifier,
                              DAT_EVD_HANDLE evd,
                              DAT_PSP_FLAGS flags,
                              DAT_PSP_HANDLE *psp);

DAT_RETURN dat_ep_reset(DAT_EP_HANDLE ep);

DAT_RETURN dat_evd_set_unwaitable(DAT_EVD_HANDLE evd);

DAT_RETURN dat_evd_clear_unwaitable(DAT_EVD_HANDLE evd);

DAT_RETURN dat_lmr_sync_rdma_read(DAT_IA_HANDLE ia, const DAT_LMR_TRIPLET *local, DAT_VLEN count);

DAT_RETURN dat_lmr_sync_rdma_write(DAT_IA_HANDLE ia, const DAT_LMR_TRIPLET *local, DAT_VLEN count);

DAT_RETURN dat_ep_create_with_srq(DAT_IA_HANDLE ia,
                                  DAT_PZ_HANDLE pz,
                                  DAT_EVD_HANDLE recv_evd,
                                  DAT_EVD_HANDLE request_evd,
                                  DAT_EVD_HANDLE connect_evd,
                                  DAT_SRQ_HANDLE srq,
                                  const DAT_EP_ATTR *attr,
                                  DAT_EP_HANDLE *ep);

DAT_RETURN dat_ep_recv_query(DAT_EP_HANDLE ep, DAT_COUNT *allocated, DAT_COUNT *span);

DAT_RETURN dat_ep_set_watermark(DAT_EP_HANDLE ep, DAT_COUNT soft, DAT_COUNT hard);

DAT_RETURN dat_srq_create(DAT_IA_HANDLE ia, DAT_PZ_HANDLE pz, DAT_SRQ_ATTR *attr, DAT_SRQ_HANDLE *srq);

DAT_RETURN dat_srq_free(DAT_SRQ_HANDLE srq);

DAT_RETURN dat_srq_post_recv(DAT_SRQ_HANDLE srq, DAT_COUNT count, DAT_LMR_TRIPLET *local, DAT_DTO_COOKIE cookie);

DAT_RETURN dat_srq_query(DAT_SRQ_HANDLE srq, DAT_SRQ_PARAM_MASK mask, DAT_SRQ_PARAM *param);

DAT_RETURN dat_srq_resize(DAT_SRQ_HANDLE srq, DAT_COUNT max_recv_dtos);

DAT_RETURN dat_srq_set_lw(DAT_SRQ_HANDLE srq, DAT_COUNT low_watermark);

DAT_RETURN dat_csp_create(DAT_IA_HANDLE ia,
                          DAT_COMM *comm,
                          DAT_IA_ADDRESS_PTR address,
                          DAT_EVD_HANDLE evd,
                          DAT_CSP_HANDLE *csp);

DAT_RETURN dat_csp_query(DAT_CSP_HANDLE csp, DAT_CSP_PARAM_MASK mask, DAT_CSP_PARAM *param);

DAT_RETURN dat_csp_free(DAT_CSP_HANDLE csp);

DAT_RETURN dat_ep_common_connect(DAT_EP_HANDLE ep,
                                 DAT_IA_ADDRESS_PTR address,
                                 DAT_TIMEOUT timeout,
                                 DAT_COUNT private_size,
                                 DAT_PVOID private_data);

DAT_RETURN dat_rmr_create_for_ep(DAT_PZ_HANDLE pz, DAT_RMR_HANDLE *rmr);

DAT_RETURN dat_ep_post_send_with_invalidate(DAT_EP_HANDLE ep,
                                            DAT_COUNT count,
                                            DAT_LMR_TRIPLET *local,
                                            DAT_DTO_COOKIE cookie,
                                            DAT_COMPLETION_FLAGS flags,
                                            DAT_BOOLEAN invalidate,
                                            DAT_RMR_CONTEXT rmr_context);

DAT_RETURN dat_ep_post_rdma_read_to_rmr(DAT_EP_HANDLE ep,
                                        const DAT_RMR_TRIPLET *local,
                                        DAT_DTO_COOKIE cookie,
                                        const DAT_RMR_TRIPLET *remote,
                                        DAT_COMPLETION_FLAGS flags);

DAT_RETURN dat_cno_fd_create(DAT_IA_HANDLE ia, DAT_FD *fd, DAT_CNO_HANDLE *cno);

DAT_RETURN dat_cno_trigger(DAT_CNO_HANDLE cno, DAT_EVD_HANDLE *evd);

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

#define DAT_VERSION_MAJOR 2
#define DAT_VERSION_MINOR 0

#ifndef DAT_EXTENSIONS
#define DAT_EXTENSIONS 1
#endif
#define DAT_IB_EXTENSION 1
#define DAT_IW_EXTENSION 2
#define DAT_OPEN_EXTENSION_BASE 0x1000
#define DAT_CLOSE_EXTENSION_BASE 0x2000

typedef int DAT_EXTENDED_OP;

/* Use the macros in dat_ib_extensions.h, which give each operation's arguments their types. */
DAT_RETURN dat_extension_op(DAT_HANDLE handle, DAT_EXTENDED_OP op, ...);

#ifdef __cplusplus
}
#endif

#endif

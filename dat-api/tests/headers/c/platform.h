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

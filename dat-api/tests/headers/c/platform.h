/* Programs rely on this header to bring these in. */
#include <netinet/in.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/socket.h>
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

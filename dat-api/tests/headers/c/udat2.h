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

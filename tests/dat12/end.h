#include <stdint.h>
#include <sys/socket.h>

/* What the two ends tell each other in private data. */
struct greeting {
    uint64_t target;
    uint32_t key, version;
};

/* The steps of one end, in order. */
struct end {
    void (*begin)(char *entry);
    uint64_t (*listen)(struct sockaddr **address);
    void (*call)(struct sockaddr *address, uint64_t qualifier);
    void (*answer)(void);
    void (*established)(int active);
    void (*give)(void);
    void (*take)(void);
    void (*translations)(void);
    void (*finish)(void);
};

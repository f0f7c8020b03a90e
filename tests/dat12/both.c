/* both ENTRY-1.2 ENTRY-2.0: one process uses both versions at once, and connects them to each other both ways. */
#include <assert.h>
#include <dlfcn.h>
#include <stdio.h>

#include "end.h"

/* Global, as Intel MPI loads its library: symbol versions alone must keep the two registries apart. */
static const struct end *load(const char *plug_in)
{
    void *library = dlopen(plug_in, RTLD_NOW | RTLD_GLOBAL);
    if (!library)
        fprintf(stderr, "%s\n", dlerror());
    assert(library);
    return dlsym(library, "steps");
}

int main(int argc, char **argv)
{
    assert(argc == 3);
    const struct end *ends[] = {load("target/test-bin/end-dat.so"), load("target/test-bin/end-dat2.so")};
    for (int turn = 0; turn < 2; turn++) {
        const struct end *server = ends[turn], *client = ends[!turn];
        struct sockaddr *address;
        ends[0]->begin(argv[1]);
        ends[1]->begin(argv[2]);
        uint64_t qualifier = server->listen(&address);
        client->call(address, qualifier);
        server->answer();
        client->established(1);
        server->established(0);
        client->give();
        server->take();
        server->give();
        client->take();
        ends[0]->translations();
        client->finish();
        server->finish();
    }
    puts("passed");
}

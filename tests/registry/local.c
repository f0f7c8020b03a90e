/* Loads the libdat2 in the first argument privately, as a plug-in host does, and opens the entry in the second. */
#include <dat2/udat.h>
#include <dat2/dat_registry.h>
#include <dlfcn.h>

int main(int argc, char **argv)
{
    DAT_EVD_HANDLE evd = DAT_HANDLE_NULL;
    DAT_IA_HANDLE ia;
    void *library = argc == 3 ? dlopen(argv[1], RTLD_NOW | RTLD_LOCAL) : NULL;
    if (!library)
        return 2;
    DAT_IA_OPENV_FUNC open = dlsym(library, "dat_ia_openv");
    DAT_IA_CLOSE_FUNC close = dlsym(library, "dat_ia_close");
    return open(argv[2], 8, &evd, &ia, 2, 0, DAT_FALSE) || close(ia, DAT_CLOSE_ABRUPT_FLAG) || dlclose(library);
}

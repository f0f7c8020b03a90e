/* Lists the registry's entries, or tries to open the ones named. With "all", tries each until one opens. */
#include <dat2/udat.h>
#include <string.h>

enum { ROOM = 512 };

static int opens(char *name)
{
    DAT_EVD_HANDLE evd = DAT_HANDLE_NULL;
    DAT_IA_HANDLE ia;
    DAT_RETURN status = dat_ia_open(name, 8, &evd, &ia);
    printf("%s %#x\n", name, status);
    return status == DAT_SUCCESS && dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG) == DAT_SUCCESS;
}

int main(int argc, char **argv)
{
    static DAT_PROVIDER_INFO entries[ROOM];
    DAT_PROVIDER_INFO *list[ROOM];
    DAT_COUNT count;
    int opened = 0;

    if (argc > 1 && strcmp(argv[1], "all")) {
        for (int i = 1; i < argc; i++)
            opened |= opens(argv[i]);
        return !opened;
    }
    for (int i = 0; i < ROOM; i++)
        list[i] = &entries[i];
    if (dat_registry_list_providers(ROOM, &count, list) != DAT_SUCCESS)
        return 1;
    for (int i = 0; i < count && !opened; i++) {
        if (argc > 1)
            opened = opens(entries[i].ia_name);
        else
            puts(entries[i].ia_name);
    }
    return argc > 1 && !opened;
}

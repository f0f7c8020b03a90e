/* Another maker's provider. Like OFED's, it does not link to the registry. Its parameters choose a misbehaviour. */
#include <dat2/udat.h>
#include <dat2/dat_ib_extensions.h>
#include <dat2/dat_registry.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int foreign_inits, foreign_finis;
static DAT_PROVIDER table;
static char behaviour[16];

struct adapter {
    DAT_PROVIDER *table;
    DAT_CONTEXT context;
};

static DAT_RETURN ia_open(const DAT_NAME_PTR name, DAT_COUNT length, DAT_EVD_HANDLE *evd, DAT_IA_HANDLE *ia)
{
    if (!strcmp(behaviour, "crash"))
        raise(SIGSEGV);
    if (!strcmp(behaviour, "hang"))
        sleep(600);
    if (!strcmp(behaviour, "fail"))
        return DAT_CLASS_ERROR | DAT_INVALID_ADDRESS;
    struct adapter *adapter = calloc(1, sizeof *adapter);
    adapter->table = &table;
    *ia = adapter;
    return DAT_SUCCESS;
}

static DAT_RETURN ia_close(DAT_IA_HANDLE ia, DAT_CLOSE_FLAGS flags)
{
    if (flags == DAT_CLOSE_GRACEFUL_FLAG && ((struct adapter *)ia)->context.as_64)
        return DAT_CLASS_ERROR | DAT_INVALID_STATE;
    free(ia);
    return DAT_SUCCESS;
}

static DAT_RETURN set_context(DAT_HANDLE ia, DAT_CONTEXT context)
{
    ((struct adapter *)ia)->context = context;
    return DAT_SUCCESS;
}

/* Open-query answers with its masks. Any other operation answers with its first eight arguments, as hex digits. */
static DAT_RETURN extension(DAT_HANDLE handle, DAT_EXTENDED_OP op, va_list arguments)
{
    DAT_RETURN digits = 0;
    if (op == DAT_IB_CLOSE_QUERY_OP)
        return ia_close(handle, DAT_CLOSE_ABRUPT_FLAG);
    if (op == DAT_IB_OPEN_QUERY_OP) {
        DAT_RETURN status = ia_open(handle, 0, NULL, va_arg(arguments, DAT_HANDLE *));
        DAT_IA_ATTR_MASK ia_mask = va_arg(arguments, DAT_IA_ATTR_MASK);
        DAT_IA_ATTR *ia = va_arg(arguments, DAT_IA_ATTR *);
        DAT_PROVIDER_ATTR_MASK provider_mask = va_arg(arguments, DAT_PROVIDER_ATTR_MASK);
        strcpy(ia->adapter_name, handle);
        ia->max_eps = ia_mask;
        va_arg(arguments, DAT_PROVIDER_ATTR *)->max_private_data_size = provider_mask;
        return status;
    }
    for (int i = 0; i < 8; i++)
        digits = digits << 4 | va_arg(arguments, int);
    return digits;
}

void dat_provider_init(const DAT_PROVIDER_INFO *info, const char *params)
{
    foreign_inits++;
    snprintf(behaviour, sizeof behaviour, "%s", params);
    table.ia_open_func = ia_open;
    table.ia_close_func = ia_close;
    table.set_consumer_context_func = set_context;
    table.handle_extendedop_func = extension;
    if (strcmp(behaviour, "refuse"))
        dat_registry_add_provider(&table, info);
}

void dat_provider_fini(const DAT_PROVIDER_INFO *info)
{
    foreign_finis++;
    dat_registry_remove_provider(&table, info);
}

/* The registry's own rules, on the entries of the dat.conf beside this file. */
#include <assert.h>
#include <dat2/udat.h>
#include <dat2/dat_ib_extensions.h>
#include <dat2/dat_registry.h>
#include <dlfcn.h>
#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

DAT_RETURN dats_get_ia_handle(DAT_IA_HANDLE handle, DAT_IA_HANDLE *converted);

#define FAILS(type, call) assert(DAT_GET_TYPE(call) == (type))
#define WORKS(call) assert((call) == DAT_SUCCESS)

static DAT_RETURN try_open(char *name, DAT_IA_HANDLE *ia)
{
    DAT_EVD_HANDLE evd = DAT_HANDLE_NULL;
    return dat_ia_open(name, 8, &evd, ia);
}

static DAT_IA_HANDLE opened(char *name)
{
    DAT_IA_HANDLE ia;
    WORKS(try_open(name, &ia));
    return ia;
}

static int foreign(const char *counter)
{
    return *(int *)dlsym(dlopen("target/test-bin/libforeign.so", RTLD_NOW | RTLD_NOLOAD), counter);
}

static void listing(void)
{
    DAT_PROVIDER_INFO first, second, *list[] = {&first, &second, NULL};
    DAT_COUNT count;
    assert(dat_registry_list_providers(0, &count, NULL) == 0x80060025 && count == 7);
    WORKS(dat_registry_list_providers(2, &count, list));
    assert(count == 2 && !strcmp(second.ia_name, "fails") && second.dapl_version_major == 2 && !second.is_thread_safe);
    FAILS(DAT_INVALID_PARAMETER, dat_registry_list_providers(3, &count, list));
    FAILS(DAT_INVALID_PARAMETER, dat_registry_list_providers(2, NULL, list));
}

static void names_of_statuses(void)
{
    const char *type, *subtype;
    WORKS(dat_strerror(DAT_CONN_QUAL_UNAVAILABLE, &type, &subtype));
    assert(!strcmp(type, "DAT_CONN_QUAL_UNAVAILABLE") && !*subtype);
    WORKS(dat_strerror(0x800a0064, &type, &subtype));
    assert(!strcmp(subtype, "DAT_NAME_NOT_REGISTERED"));
    FAILS(DAT_INVALID_PARAMETER, dat_strerror(0x80990000, &type, &subtype));
    FAILS(DAT_INVALID_PARAMETER, dat_strerror(0, NULL, NULL));
}

/* With only our providers in use, no value of a handle can crash a call. */
static void stray_handles(void)
{
    DAT_IA_HANDLE ia = opened("soft"), pointer, back;
    DAT_PZ_HANDLE pz;
    DAT_HANDLE_TYPE type;
    DAT_HA_RELATIONSHIP related;
    WORKS(dat_pz_create(ia, &pz));
    DAT_HANDLE strays[] = {NULL, (void *)2, (void *)4097, (void *)0x7000000, (void *)-8, &type, (char *)pz + 1};
    for (size_t i = 0; i < sizeof strays / sizeof *strays; i++) {
        FAILS(DAT_INVALID_HANDLE, dat_pz_free(strays[i]));
        FAILS(DAT_INVALID_HANDLE, dat_pz_create(strays[i], &back));
        FAILS(DAT_INVALID_HANDLE, dat_get_handle_type(strays[i], &type));
        FAILS(DAT_INVALID_HANDLE, dat_ib_ud_ah_free(strays[i], NULL));
        FAILS(DAT_INVALID_HANDLE, dat_ib_close_query(strays[i]));
        FAILS(DAT_INVALID_HANDLE, dats_get_ia_handle(strays[i], &back));
        FAILS(DAT_INVALID_HANDLE, dat_ia_close(strays[i], DAT_CLOSE_ABRUPT_FLAG));
    }
    FAILS(DAT_INVALID_HANDLE, dat_pz_free(ia));
    FAILS(DAT_INVALID_HANDLE, dat_ia_close(pz, DAT_CLOSE_ABRUPT_FLAG));
    WORKS(dats_get_ia_handle(ia, &pointer));
    WORKS(dats_get_ia_handle(pointer, &back));
    assert(back == ia && DAT_GET_HANDLE_TYPE(pointer, &type) == DAT_SUCCESS && type == DAT_HANDLE_TYPE_IA);
    WORKS(dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG));
    FAILS(DAT_INVALID_HANDLE, dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG));
    FAILS(DAT_INVALID_HANDLE, dat_pz_free(pz));

    WORKS(dat_registry_providers_related("soft", "fails", &related));
    assert(related == DAT_HA_FALSE);
    FAILS(DAT_PROVIDER_NOT_FOUND, dat_registry_providers_related("soft", "nothing", &related));
}

static void *open_and_close(void *name)
{
    for (int i = 0; i < 200; i++)
        WORKS(dat_ia_close(opened(name), DAT_CLOSE_ABRUPT_FLAG));
    return NULL;
}

static void forks_while_others_open(void)
{
    DAT_IA_HANDLE inherited = opened("soft");
    pthread_t threads[2];
    for (int i = 0; i < 2; i++)
        pthread_create(&threads[i], NULL, open_and_close, i ? "soft" : "foreign");
    for (int i = 0, status; i < 20; i++) {
        if (fork() == 0) {
            alarm(20);
            FAILS(DAT_INVALID_HANDLE, dat_ia_close(inherited, DAT_CLOSE_ABRUPT_FLAG));
            _exit(dat_ia_close(opened("soft"), DAT_CLOSE_ABRUPT_FLAG) != DAT_SUCCESS);
        }
        assert(wait(&status) > 0 && status == 0);
    }
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
    WORKS(dat_ia_close(inherited, DAT_CLOSE_GRACEFUL_FLAG));
}

static void life_of_a_provider(void)
{
    DAT_IA_HANDLE first = opened("foreign"), second = opened("foreign"), ia;
    DAT_PZ_HANDLE pz;
    assert(first == (void *)1 && second == (void *)2 && foreign("foreign_inits") == foreign("foreign_finis") + 1);
    assert(dat_extension_op(second, 99, 1, 2, 3, 4, 5, 6, 7, 8) == 0x12345678);
    FAILS(DAT_MODEL_NOT_SUPPORTED, dat_pz_create(first, &pz));
    WORKS(dat_set_consumer_context(first, (DAT_CONTEXT){.as_64 = 1}));
    FAILS(DAT_INVALID_STATE, dat_ia_close(first, DAT_CLOSE_GRACEFUL_FLAG));
    WORKS(dat_ia_close(first, DAT_CLOSE_ABRUPT_FLAG));
    assert(opened("foreign") == first);
    WORKS(dat_ia_close(first, DAT_CLOSE_ABRUPT_FLAG));
    WORKS(dat_ia_close(second, DAT_CLOSE_ABRUPT_FLAG));
    FAILS(DAT_INVALID_ADDRESS, try_open("fails", &ia));

    static DAT_IA_ATTR adapter;
    static DAT_PROVIDER_ATTR provider;
    WORKS(dat_ib_open_query("foreign", &ia, 5, &adapter, 6, &provider));
    assert(!strcmp(adapter.adapter_name, "foreign") && adapter.max_eps == 5 && provider.max_private_data_size == 6);
    WORKS(dat_ib_close_query(ia));
    assert(foreign("foreign_inits") == foreign("foreign_finis"));
    FAILS(DAT_INVALID_PARAMETER, try_open(NULL, &ia));
    FAILS(DAT_INVALID_PARAMETER, try_open("foreign", NULL));
}

int main(void)
{
    listing();
    names_of_statuses();
    stray_handles();
    life_of_a_provider();
    forks_while_others_open();
    puts("passed");
}

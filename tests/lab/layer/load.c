/* Reading the profiles, and standing in for rdma-core's symbols. */
#include "layer.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define START(name) .name = UNSET,
struct profile profile = { FACTS(START) };

static void refuse(const char *path, int line, const char *why)
{
	fprintf(stderr, "%s:%d: %s\n", path, line, why);
	_exit(2);
}

static void read_profile(const char *path)
{
	FILE *file = fopen(path, "re");
	char text[512], name[64];

	if (!file)
		refuse(path, 0, strerror(errno));
	for (int line = 1; fgets(text, sizeof text, file); line++) {
		long value, *fact = NULL;
		char source;

		if (sscanf(text, " %c", &source) != 1 || source == '#')
			continue;
		if (sscanf(text, "%63s = %li # %c", name, &value, &source) != 3 || value < 0)
			refuse(path, line, "a line is: fact = number # where that is written");
#define MATCH(known) if (!strcmp(name, #known)) fact = &profile.known;
		FACTS(MATCH)
		if (!fact)
			refuse(path, line, "there is no such fact");
		*fact = value;
	}
	fclose(file);
}

__attribute__((constructor)) static void read_profiles(void)
{
	char *paths = strdup(getenv("LAB_PROFILES") ?: ""), *rest;

	for (char *path = strtok_r(paths, ":", &rest); path; path = strtok_r(NULL, ":", &rest))
		read_profile(path);
	free(paths);
}

void journal(const char *format, ...)
{
	const char *path = getenv("LAB_JOURNAL");
	int file = path ? open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644) : -1;
	va_list values;

	if (file < 0)
		return;
	va_start(values, format);
	vdprintf(file, format, values);
	va_end(values);
	close(file);
}

static void *real_dlvsym(void *library, const char *name, const char *version)
{
	__typeof__(dlvsym) *real = dlsym(RTLD_NEXT, "dlvsym");
	return real(library, name, version);
}

void *find_real(const char *name)
{
	bool verbs = !strncmp(name, "ibv_", 4);
	void *library = dlopen(verbs ? "libibverbs.so.1" : "librdmacm.so.1", RTLD_LAZY);
	return real_dlvsym(library, name, verbs ? "IBVERBS_1.1" : "RDMACM_1.0");
}

int rdma_disconnect(struct rdma_cm_id *id)
{
	journal("disconnect\n");
	return REAL(rdma_disconnect)(id);
}

/* OFED links to rdma-core, so the preload's symbols come first. Our providers ask the library itself. */
void *dlvsym(void *library, const char *name, const char *version)
{
	bool is_rdma = !strncmp(version, "IBVERBS_", 8) || !strncmp(version, "RDMACM_", 7);
	void *ours = is_rdma ? dlsym(RTLD_DEFAULT, name) : NULL;

	if (profile.rdma_establish == 0 && !strcmp(version, "RDMACM_1.2"))
		return NULL;
	/* It would give Soft-RoCE's GIDs. */
	if (is_infiniband() && !strcmp(name, "_ibv_query_gid_table"))
		return NULL;
	Dl_info layer, found;
	if (ours && dladdr(ours, &found) && dladdr(&profile, &layer) && found.dli_fbase == layer.dli_fbase)
		return ours;
	return real_dlvsym(library, name, version);
}

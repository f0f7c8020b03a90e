/* load_main LIBRARY ARG...: runs the library's main. Its MPI is loaded late and for it alone, as Python does with mpi4py. */
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv)
{
	void *library = dlopen(argv[1], RTLD_LAZY | RTLD_LOCAL);
	int (*its_main)(int, char **) = library ? dlsym(library, "main") : NULL;
	if (!its_main) {
		puts(dlerror());
		return 2;
	}
	return its_main(argc - 1, argv + 1);
}

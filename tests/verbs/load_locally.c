/* Runs a plug-in as an interpreter would, so that the libdat2 which it needs is not in the global scope.
 *
 *   load_locally PLUG-IN ARGUMENT */
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv)
{
	void *plug_in = argc == 3 ? dlopen(argv[1], RTLD_NOW | RTLD_LOCAL) : NULL;
	void (*run)(char *) = plug_in ? (void (*)(char *))dlsym(plug_in, "run") : NULL;
	if (!run) {
		fprintf(stderr, "load_locally: %s\n", argc == 3 ? dlerror() : "give a plug-in and its argument");
		return 2;
	}
	run(argv[2]);
}

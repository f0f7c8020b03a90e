/* Linked into the test programs that also run without us. On some processors Intel MPI 2018 continues a strtok that it
 * never began, and would then crash before there is anything to compare. */
#include <string.h>

char *strtok(char *text, const char *delimiters)
{
	static char *rest;
	return text || rest ? strtok_r(text, delimiters, &rest) : NULL;
}

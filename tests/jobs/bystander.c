/* A program that has nothing to do with MPI or DAT. */
int puts(const char *);

int main(void)
{
	return puts("I ran") < 0;
}

/* Runs a command with process_vm_readv and process_vm_writev refused, as a container's seccomp profile does.
 *
 *   no_cross_memory [--no-memfd] COMMAND [ARG...]
 *
 * With --no-memfd the kernel seems to have no memfd_create either. */
#define _GNU_SOURCE
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	int no_memfd = argc > 1 && !strcmp(argv[1], "--no-memfd");
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_memfd_create, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, no_memfd ? SECCOMP_RET_ERRNO | ENOSYS : SECCOMP_RET_ALLOW),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 2, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
	};
	struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};

	argc -= no_memfd, argv += no_memfd;
	if (argc < 2) {
		fprintf(stderr, "usage: no_cross_memory [--no-memfd] COMMAND [ARG...]\n");
		return 2;
	}
	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)) {
		perror("no_cross_memory: seccomp");
		return 1;
	}
	if (process_vm_readv(getpid(), NULL, 0, NULL, 0, 0) != -1 || errno != EPERM ||
	    (no_memfd && syscall(SYS_memfd_create, "probe", 0) != -1)) {
		fprintf(stderr, "no_cross_memory: the filter has no effect\n");
		return 1;
	}
	execvp(argv[1], argv + 1);
	perror(argv[1]);
	return 127;
}

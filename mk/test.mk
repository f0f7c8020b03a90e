# The tests. `make test TESTS=host` runs one group, and `make test TESTS=tests/guest/mpi` one script.

TEST_BIN := target/test-bin
TEST_CFLAGS := -O2 -Wall -Wextra -Werror

.PHONY: test test-programs lab

test: all test-programs
	tests/run $(TESTS)

lab:
	@tests/lab/setup

test-programs: $(TEST_BIN)/mpi_check $(TEST_BIN)/no_cross_memory

$(TEST_BIN)/mpi_check: tests/mpi/mpi_check.c | lab
	@mkdir -p $(@D)
	tests/lab/impi cc $(TEST_CFLAGS) $< -o $@

$(TEST_BIN)/no_cross_memory: tests/support/no_cross_memory.c
	@mkdir -p $(@D)
	$(CC) $(TEST_CFLAGS) $< -o $@

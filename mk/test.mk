# The tests. `make test TESTS=host` runs one group, and `make test TESTS=tests/guest/test_mpi.py` one file.

TEST_BIN := target/test-bin
TEST_CFLAGS := -O2 -Wall -Wextra -Werror

.PHONY: test test-all test-programs lab soak function-table $(TEST_BIN)/conformance

test: all test-programs ## Set up the lab if need be, and test every provider
	tests/run $(TESTS)

test-all: all test-programs windows ## The same, and all the slow tests too
	TEST_ALL=1 tests/run $(TESTS)

soak: CHAOS_SECONDS ?= 1800
soak: CHAOS_SEED ?= $(shell date +%s)
soak: all test-programs ## Connections by the thousand, each failed allocation, and thirty minutes of chaos, on every provider
	TEST_VERBOSE=1 TEST_SECONDS=5000 TEST_ALL=1 DAPL_TEST_LONG_SOAK=1 tests/run tests/host/test_load.py tests/guest/test_load.py
	TEST_VERBOSE=1 TEST_SECONDS=7200 TEST_ALL=1 DAPL_TEST_STRIDE=1 tests/run tests/guest/test_no_memory.py
	TEST_VERBOSE=1 CHAOS_SECONDS=$(CHAOS_SECONDS) CHAOS_SEED=$(CHAOS_SEED) tests/run tests/netns/test_chaos.py tests/pair/test_chaos.py

function-table: all test-programs ## Rewrite docs/functions.md from what the conformance suite sees
	DAPL_TEST_UPDATE=--update TEST_WRITABLE=docs tests/run tests/host/test_conformance.py tests/guest/test_conformance.py

lab:
	@tests/lab/setup

test-programs: $(TEST_BIN)/conformance $(TEST_BIN)/mpi_check $(TEST_BIN)/no_cross_memory

$(TEST_BIN)/no_cross_memory: tests/support/no_cross_memory.c
	@mkdir -p $(@D)
	$(CC) $(TEST_CFLAGS) $< -o $@

test-programs: $(addprefix $(TEST_BIN)/,mpi_traffic dat_traffic cable)

CHAOS_HEADERS := $(wildcard tests/chaos/*.h)

$(TEST_BIN)/mpi_traffic: tests/chaos/mpi_traffic.c $(CHAOS_HEADERS) | lab
	@mkdir -p $(@D)
	tests/lab/impi cc $(TEST_CFLAGS) $< -o $@

$(TEST_BIN)/dat_traffic: tests/chaos/dat_traffic.c $(CHAOS_HEADERS) tests/verbs/side.h | libraries
	$(DAT_PROGRAM)

$(TEST_BIN)/cable: tests/chaos/cable.c $(CHAOS_HEADERS)
	@mkdir -p $(@D)
	$(CC) $(TEST_CFLAGS) $< -o $@

$(TEST_BIN)/conformance: | cargo-build
	@install -CD -t $(@D) $(BUILT)/conformance

test-programs: $(addprefix $(TEST_BIN)/,mpi_volume hold)

$(TEST_BIN)/mpi_%: tests/mpi/mpi_%.c | lab
	@mkdir -p $(@D)
	tests/lab/impi cc $(TEST_CFLAGS) $< -o $@

$(TEST_BIN)/hold: tests/support/hold.c tests/verbs/side.h | libraries
	$(DAT_PROGRAM)

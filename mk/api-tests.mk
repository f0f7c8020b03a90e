# The C programs for the tests of the registry, of DAT 1.2, of cancellation and of a lack of memory.

API_CC = mkdir -p $(@D) && $(CC) -O1 -g -Wall -Werror -Iinclude $< -o $@
API_HEADERS := $(wildcard include/*/*.h)

test-programs: $(addprefix target/test-bin/,registry-list registry-calls registry-local libforeign.so)

target/test-bin/registry-%: tests/registry/%.c $(API_HEADERS) | libraries
	$(API_CC) -Wl,--as-needed -L$(DIST)/lib -ldat2 -ldl -lpthread

target/test-bin/libforeign.so: tests/registry/foreign.c $(API_HEADERS)
	$(API_CC) -shared -fPIC

test-programs: $(addprefix target/test-bin/,dat12-both end-dat.so end-dat2.so)

target/test-bin/dat12-both: tests/dat12/both.c tests/dat12/end.h
	$(API_CC) -ldl

target/test-bin/end-%.so: tests/dat12/end.c $(wildcard tests/dat12/*) $(API_HEADERS) | libraries
	$(API_CC) -shared -fPIC '-DHEADER=<$*/dat_registry.h>' -L$(DIST)/lib -l$*

test-programs: $(addprefix target/test-bin/,cancel-dat cancel-dat2)

target/test-bin/cancel-%: tests/cancel/cancel.c $(API_HEADERS) | libraries
	$(API_CC) '-DHEADER=<$*/udat.h>' -L$(DIST)/lib -l$* -pthread

MEMORY_TESTS := $(patsubst tests/memory/%.c,target/test-bin/%,$(wildcard tests/memory/*.c))

test-programs: $(MEMORY_TESTS)

$(MEMORY_TESTS): target/test-bin/%: tests/memory/%.c tests/memory/ends.h $(API_HEADERS) | libraries
	$(API_CC) -L$(DIST)/lib -ldat2 -ldl -pthread

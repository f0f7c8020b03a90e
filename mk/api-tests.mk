# The C programs for the tests of the registry, the headers and the example.

API_CC = mkdir -p $(@D) && $(CC) -O1 -g -Wall -Werror -Iinclude $< -o $@
API_HEADERS := $(wildcard include/*/*.h)

test-programs: $(addprefix target/test-bin/,registry-list registry-calls registry-local libforeign.so)

target/test-bin/registry-%: tests/registry/%.c $(API_HEADERS) | libraries
	$(API_CC) -Wl,--as-needed -L$(DIST)/lib -ldat2 -ldl -lpthread

target/test-bin/libforeign.so: tests/registry/foreign.c $(API_HEADERS)
	$(API_CC) -shared -fPIC

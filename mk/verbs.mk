# The programs that test and measure the verbs providers. They have no rpath, so they run on OFED's libraries too.

DAT_PROGRAM = mkdir -p $(@D) && $(CC) $(TEST_CFLAGS) -Iinclude $< -o $@ -L$(LIB) -ldat2 -pthread

.PHONY: guest-bench-programs
test-programs: $(addprefix $(TEST_BIN)/,link_check reopen_check quirk_check move_check cache_check load_locally one_write.so)
guest-bench-programs: target/bench-bin/dat_cost target/bench-bin/verbs_cost

$(addprefix $(TEST_BIN)/,link_check reopen_check quirk_check move_check cache_check): $(TEST_BIN)/%: tests/verbs/%.c tests/verbs/side.h | $(LIB)/libdat2.so $(LIB)/libdat2.so.2
	$(DAT_PROGRAM)

$(TEST_BIN)/one_write.so: tests/verbs/one_write.c tests/verbs/side.h | $(LIB)/libdat2.so $(LIB)/libdat2.so.2
	$(DAT_PROGRAM) -shared -fPIC

$(TEST_BIN)/load_locally: tests/verbs/load_locally.c
	mkdir -p $(@D) && $(CC) $(TEST_CFLAGS) $< -o $@ -ldl

target/bench-bin/dat_cost: benches/guest/dat_cost.c benches/guest/count.h tests/verbs/side.h | $(LIB)/libdat2.so $(LIB)/libdat2.so.2
	$(DAT_PROGRAM)

target/bench-bin/verbs_cost: benches/guest/verbs_cost.c benches/guest/count.h
	mkdir -p $(@D) && $(CC) $(TEST_CFLAGS) $< -o $@ -libverbs

test-programs: $(TEST_BIN)/layer.so

$(TEST_BIN)/layer.so: $(wildcard tests/lab/layer/*) | lab
	mkdir -p $(@D) && $(CC) $(TEST_CFLAGS) -shared -fPIC -Wl,-Bsymbolic $(filter %.c,$^) -o $@ -ldl

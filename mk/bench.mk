# The benchmarks. `make bench BENCHES=host` runs one part; docs/performance.md describes them.

BENCHES ?= host plot guest

.PHONY: bench

bench: all lab target/bench/dat_bench target/test-bin/no_cross_memory ## Ours beside each peer, as median ratios
	@set -e; for part in $(BENCHES); do benches/$$part/run; done

# So that it keeps compiling.
test-programs: target/bench/dat_bench

target/bench/dat_bench: benches/host/dat_bench.c | libraries
	@mkdir -p $(@D)
	$(CC) -O2 -Wall -Wextra -Werror -Iinclude $< -o $@ -L$(DIST)/lib -ldat2

# `make` stages an install tree in target/dist. It needs Rust and a C linker. `make help` lists the other targets.

CARGO ?= cargo
# These two are common names, so only the command line changes them, and not the environment.
DIST := target/dist
# Where cargo leaves what it builds.
BUILT := target/release
unexport DIST BUILT
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)

.PHONY: all help clean demo test-programs
.DELETE_ON_ERROR:

all: libraries launcher-links programs headers shared-files ## Stage target/dist/{lib,bin,include,share}

demo: all ## Two processes connect on the software provider, move checked data, and print latency and bandwidth
	@examples/demo $(DIST)

clean: ## Remove everything that was built
	rm -rf target

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' $(MAKEFILE_LIST) | sort | expand -t 16

test-programs:

include $(sort $(wildcard mk/*.mk))

# The fuzz targets.

.PHONY: fuzz

fuzz: ## Ten minutes on each parser, or FUZZ_SECONDS
	tests/fuzz/run

# A short front end to CMake. docs/testing.md describes the targets.
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
BUILD ?= build
PREFIX ?= /usr/local
FUZZ_SECONDS ?= 600
SUITES = tests $(if $(filter-out Linux,$(shell uname)),--ignore tests/faults)
export JOBS BUILD CMAKE_FLAGS THOROUGH
export TENSORPRESS = $(abspath $(BUILD))/tensorpress

.PHONY: all demo test lint format conformance aarch64 fuzz bench install package clean
.NOTPARALLEL:

all:
	@scripts/setup build
	@scripts/build --target tensorpress tensorpress_kp

demo: all
	$(BUILD)/tensorpress quantize hf:HuggingFaceTB/SmolLM2-135M-Instruct $(BUILD)/smol.gguf Q4_K_M

test:
	@scripts/setup build test
	@scripts/build -DTP_TESTS=ON
	cd $(BUILD) && ctest -j $(JOBS) --output-on-failure
	TENSORPRESS_SEEDS=$(abspath $(BUILD))/seeds scripts/env test pytest -n $(JOBS) --dist worksteal $(SUITES)

lint:
	@scripts/setup build test lint
	scripts/lint

format:
	@scripts/setup test lint
	scripts/lint --fix

conformance: all
	@scripts/setup test conformance
	scripts/conformance '$(ONLY)'

aarch64:
	@scripts/setup build test aarch64
	@scripts/build -DTP_TESTS=ON --target tensorpress checkasm
	scripts/aarch64

fuzz:
	@scripts/setup build test fuzz
	@test -d $(BUILD)/seeds || $(MAKE) test
	scripts/fuzz --seconds $(FUZZ_SECONDS) --only '$(ONLY)'

bench: all
	@scripts/setup test conformance
	scripts/bench '$(ONLY)'

install:
	@scripts/setup build
	@scripts/build -DCMAKE_INSTALL_PREFIX=$(PREFIX)
	cmake --install $(BUILD)

package:
	@scripts/setup build package
	@scripts/package

clean:
	rm -rf $(BUILD)

# A short front end to CMake. docs/testing.md describes the targets.
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
BUILD ?= build
PREFIX ?= /usr/local
export JOBS BUILD CMAKE_FLAGS THOROUGH
export TENSORPRESS = $(abspath $(BUILD))/tensorpress

.PHONY: all demo test lint format conformance aarch64 bench install package clean
.NOTPARALLEL:

all:
	@scripts/setup build
	@scripts/build --target tensorpress

demo: all
	$(BUILD)/tensorpress quantize hf:HuggingFaceTB/SmolLM2-135M-Instruct $(BUILD)/smol.gguf Q4_K_M

test:
	@scripts/setup build test
	@scripts/build -DTP_TESTS=ON
	cd $(BUILD) && ctest -j $(JOBS) --output-on-failure
	scripts/env test pytest -n $(JOBS) tests/cli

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

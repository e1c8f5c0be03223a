# A short front end to CMake. docs/testing.md describes the targets.
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
BUILD ?= build
PREFIX ?= /usr/local
FUZZ_SECONDS ?= 600
DEMO_MODEL = hf:HuggingFaceTB/SmolLM2-135M-Instruct
FUZZ_RUNS ?= 0
SUITES = tests $(if $(filter-out Linux,$(shell uname)),--ignore tests/faults)
export JOBS BUILD CMAKE_FLAGS THOROUGH
export TENSORPRESS = $(abspath $(BUILD))/tensorpress

.PHONY: all engine demo test lint format conformance aarch64 fuzz races bench install package wheel clean
.NOTPARALLEL:

all:
	@scripts/setup build
	@scripts/build --target tensorpress tensorpress_kp

# llama.cpp, for calibrate and evaluate: the one at LLAMA_PREFIX, or else conda-forge's.
engine:
	@scripts/setup build $(if $(LLAMA_PREFIX),,engine)
	@prefix=$(or $(abspath $(LLAMA_PREFIX)),$$(scripts/env llama)) && scripts/build -DTP_LLAMA_PREFIX=$$prefix --target tensorpress

demo: all engine
	$(BUILD)/tensorpress quantize $(DEMO_MODEL) $(BUILD)/smol.gguf Q4_K_M
	$(BUILD)/tensorpress evaluate $(DEMO_MODEL) $(BUILD)/smol.gguf --text docs/architecture.md --text README.md --tokens 1024 --html $(BUILD)/smol.html

test: engine
	@scripts/setup build test
	@scripts/build -DTP_TESTS=ON
	cd $(BUILD) && ctest -j $(JOBS) --output-on-failure
	TENSORPRESS_SEEDS=$(abspath $(BUILD))/seeds scripts/env test pytest -n $(JOBS) --dist worksteal $(SUITES)

lint: engine
	@scripts/setup build test lint
	scripts/lint

format:
	@scripts/setup test lint
	scripts/lint --fix

conformance: all engine
	@scripts/setup test conformance package
	@scripts/build --target tensorpress_python
	scripts/conformance '$(ONLY)'

aarch64:
	@scripts/setup build test aarch64
	@scripts/build -DTP_TESTS=ON --target tensorpress checkasm
	scripts/aarch64

fuzz:
	@scripts/setup build test fuzz
	@test -d $(BUILD)/seeds || $(MAKE) test
	scripts/fuzz --seconds $(FUZZ_SECONDS) --runs $(FUZZ_RUNS) --only '$(ONLY)'

races:
	@scripts/setup build test
	scripts/races

bench: all engine
	@scripts/setup test conformance
	scripts/bench '$(ONLY)'

install:
	@scripts/setup build
	@scripts/build -DCMAKE_INSTALL_PREFIX=$(PREFIX)
	cmake --install $(BUILD)

package:
	@scripts/setup build package
	@scripts/package

wheel:
	@scripts/setup build wheel
	@scripts/env wheel scripts/wheel

clean:
	rm -rf $(BUILD)

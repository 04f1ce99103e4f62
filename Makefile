# Needs Rust, Python 3.10 or later, and make. Each target sets up whatever else is missing.

PYTHON ?= python3
# For `make demo`, such as "--no-open --port 8000".
VIEW_FLAGS ?=
# For `make test-matrix`, such as "--only torch2.8 --suite CUDA".
MATRIX_FLAGS ?=

# For `make bench`.
SAMPLES ?= ../shared/samples

BIN := .venv/bin
PIP := $(BIN)/pip install --disable-pip-version-check
# Folders are listed too, so that deleting a source counts as a change.
SOURCES := .cargo/config.toml Cargo.toml Cargo.lock pyproject.toml index.html \
	$(shell find shared collector viewer \( -name __pycache__ -o -name tests -o -name '.*' \
		-o -name '*.so' \) -prune -o -print)

.PHONY: help setup tools c-library demo test test-rust test-python test-matrix test-gpu bench screenshots lint lint-rust
ifndef SIDE_BY_SIDE
.NOTPARALLEL:
endif

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.* ## /\1|/p' Makefile | awk -F'|' '{ printf "make %-12s %s\n", $$1, $$2 }'

setup: ## Leave a release build, torch and the tools in .venv
	@# The wheel is built while torch is fetched.
	@$(MAKE) --no-print-directory --jobs SIDE_BY_SIDE=1 .venv/vramscope.stamp

demo: setup ## Record a training run, print its report and open it in the viewer
	$(BIN)/vramscope record -o demo.vram -- $(BIN)/python examples/train_transformer.py
	$(BIN)/vramscope report demo.vram
	$(BIN)/vramscope view demo.vram $(VIEW_FLAGS)

c-library: ## Leave vramscope.h and libvramscope.so in dist/c; needs no Python
	cargo build --release --locked --package vramscope-c
	install -D -m 644 collector/c/vramscope.h dist/c/include/vramscope.h
	install -D $(or $(CARGO_TARGET_DIR),target)/release/libvramscope_c.so dist/c/lib/libvramscope.so

test: test-rust test-python ## Run every test

test-rust: setup ## Run the Rust tests
	@if cargo nextest --version > /dev/null 2>&1; then \
		set -x; cargo nextest run --locked --workspace && cargo test --locked --workspace --doc; \
	else \
		set -x; cargo test --locked --workspace; \
	fi

test-python: setup ## Run the tests of the command, the recorder, the page and the installs
	@# Idle OpenMP threads would spin on the cores that the other tests need.
	OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --durations 10

test-matrix: setup ## Run the core tests on several versions of torch and CPython
	@$(BIN)/python scripts/matrix.py target/setup-wheel/*.whl $(MATRIX_FLAGS)

test-gpu: setup ## Run the CUDA tests on a real card, and compare a dry run with it
	@$(BIN)/python -c 'import sys, torch; torch.cuda.is_available() or sys.exit(f"make test-gpu needs an NVIDIA GPU and its driver, and torch {torch.__version__} finds none. `make test` runs these checks on the simulated GPU.")'
	VRAMSCOPE_TEST_GPU=1 $(BIN)/pytest tests/cuda tests/gpu

bench: setup c-library ## Run the benchmarks, on the public samples where they need some
	$(BIN)/python benchmarks/recording.py
	$(BIN)/python benchmarks/allocator_fit.py $(SAMPLES)/snapshots/*.pickle
	$(BIN)/python benchmarks/allocator_torch.py
	$(BIN)/python benchmarks/large_files.py $(SAMPLES)
	$(BIN)/python benchmarks/viewer.py $(SAMPLES)
	cargo bench --locked --package vramscope --no-default-features --bench tracking \
		-- $(CURDIR)/dist/c/lib/libvramscope.so

screenshots: setup ## Remake the pictures in the docs
	$(BIN)/python tests/browser/screenshot.py

lint: setup lint-rust ## Run rustfmt, clippy, ruff and mypy
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy --strict collector/python/vramscope collector/python/_vramscope_command

lint-rust: tools
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked --package vramscope --no-default-features -- -D warnings
	@# With the folder, profile and flags of the page's build, so that its macros are compiled once.
	RUSTFLAGS=--cfg=erase_components scripts/wasm-toolchain.sh cargo clippy --locked \
		--package vramscope-viewer --target wasm32-unknown-unknown \
		--profile wasm --target-dir target/nested/wasm -- -D warnings

tools:
	@scripts/system-packages.sh
	@scripts/wasm-toolchain.sh

.venv/maturin.stamp: scripts/requirements.txt | tools
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 10) or sys.exit("Python 3.10 or later is needed: make PYTHON=/path/to/python")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(PIP) "$$(grep ^maturin $<)"
	@touch $@

.venv/requirements.stamp: .venv/maturin.stamp
	nice $(PIP) --progress-bar off --requirement scripts/requirements.txt
	@touch $@

# The stamp takes the time at which the build began, so an edit during the build is not missed.
.venv/wheel.stamp: .venv/maturin.stamp $(SOURCES)
	@touch $@.new
	@rm -rf target/setup-wheel
	$(BIN)/maturin build --release --locked --interpreter $(BIN)/python --out target/setup-wheel
	@mv $@.new $@

.venv/vramscope.stamp: .venv/wheel.stamp .venv/requirements.stamp
	$(PIP) --quiet --force-reinstall --no-deps target/setup-wheel/*.whl
	@touch $@

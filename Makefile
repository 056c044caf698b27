# Needs Python 3.10 or newer, Rust and make. Everything else is installed into .venv.
PYTHON ?= python3
BIN := .venv/bin
# One process for each core, so BLAS gets no threads of its own.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n auto
SOURCES := Cargo.toml Cargo.lock $(shell find src -name '*.rs')

.PHONY: demo test lint docs bench bench-all bench-kernels stress wheel
.PHONY: check-install check-lowest check-platforms

demo: .venv/built
	$(BIN)/python examples/demo.py

test: .venv/built .venv/has-test
	cargo test --release --locked --lib
	$(PYTEST)

lint: .venv/built .venv/has-test .venv/has-lint
	cargo fmt --check
	PYO3_PYTHON=$(CURDIR)/$(BIN)/python cargo clippy --locked --all-targets --all-features -- -D warnings
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy

# The pages link to the README and the examples, so the site is made from a copy of them all.
docs: .venv/has-docs
	rm -rf build/pages
	mkdir -p build/pages
	cp -R README.md CHANGELOG.md docs examples build/pages
	$(BIN)/mkdocs build --strict

# These two variables would hold NumPy's BLAS to a slower kernel.
BENCH := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m

bench: .venv/built .venv/has-bench
	$(BENCH) benches $(ARGS)

# Also rewrites the figures of docs/benchmarks.md and the README. If a command fails, the rest still run.
SURVEYS := peers sweep survey sparse_survey breadth stream scaling
bench-all: .venv/built .venv/has-bench
	@failed=; for module in benches $(SURVEYS:%=benches.%); do \
		echo "== $$module"; $(BENCH) $$module --write || failed="$$failed $$module"; \
	done; \
	test -z "$$failed" || { echo "These had failures:$$failed"; exit 1; }

bench-kernels:
	cargo bench --locked --features criterion

stress: .venv/built .venv/has-test
	ORTHOFIT_STRESS_ROUNDS=3000 $(PYTEST) -m rounds -k 'not test_hostile'
	ORTHOFIT_STRESS_ROUNDS=20000 $(PYTEST) -m rounds -k test_hostile

check-install: wheel
	scripts/check-install $(PYTHON)

# Each "name>=version" of the package and its extras becomes "name==version".
check-lowest: .venv/built
	$(PYTHON) -m venv --clear build/lowest
	sed -n '/^dependencies/,/^\[dependency-groups/p' pyproject.toml | tr '"' '\n' \
		| sed -n 's/\[[a-z]*\]//; s/>=/==/p' > build/lowest/pins.txt
	$(BIN)/pip --python build/lowest install --quiet --group test -r build/lowest/pins.txt
	PYTHONPATH=$(CURDIR)/python OPENBLAS_NUM_THREADS=1 build/lowest/bin/pytest -n auto

# docs/development.md lists the toolchains that this needs.
check-platforms:
	CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
	CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER='qemu-aarch64-static -L /usr/aarch64-linux-gnu' \
		cargo test --release --locked --lib --target aarch64-unknown-linux-gnu
	PYO3_NO_PYTHON=1 cargo check --locked --lib --tests --features python \
		--target aarch64-apple-darwin --target x86_64-pc-windows-msvc

wheel: .venv/has-demo
	rm -rf dist
	$(BIN)/maturin build --release --sdist --out dist

.venv/created:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet 'pip>=25.1'
	touch $@

.PRECIOUS: .venv/has-%
.venv/has-%: pyproject.toml .venv/created
	$(BIN)/pip install --quiet --group $*
	touch $@

.venv/built: .venv/has-demo $(SOURCES)
	env -u CONDA_PREFIX VIRTUAL_ENV=$(CURDIR)/.venv $(BIN)/maturin develop --release
	touch $@

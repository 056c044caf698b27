# Needs Python 3.10 or newer, Rust and make. Everything else is installed into .venv.
PYTHON ?= python3
BIN := .venv/bin
# One process for each core, so BLAS gets no threads of its own.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n auto
SOURCES := Cargo.toml Cargo.lock $(shell find src -name '*.rs')

.PHONY: demo test lint bench bench-all bench-kernels stress wheel check-install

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

# These two variables would hold NumPy's BLAS to a slower kernel.
BENCH := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m

bench: .venv/built .venv/has-bench
	$(BENCH) benches $(ARGS)

# Also rewrites the tables and charts of docs/benchmarks.md.
bench-all: .venv/built .venv/has-bench
	$(BENCH) benches --write
	$(BENCH) benches.peers --write
	$(BENCH) benches.sweep --write
	$(BENCH) benches.survey --write
	$(BENCH) benches.stream --write

bench-kernels:
	cargo bench --locked

stress: .venv/built .venv/has-test
	ORTHOFIT_STRESS_ROUNDS=20000 $(PYTEST) tests/process/test_hostile_input.py
	ORTHOFIT_STRESS_ROUNDS=3000 $(PYTEST) tests/test_messy_tables.py tests/test_misleading_rows.py

check-install: wheel
	scripts/check-install $(PYTHON)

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

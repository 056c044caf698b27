name: Wheels

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # The tests read the docs of earlier releases from the history.
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: .ci/run
      - run: make docs

  wheel:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, macos-15-intel, windows-latest]
    runs-on: ${{ matrix.os }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # The tests read the docs of earlier releases from the history.
      - uses: actions/setup-python@v6
        with:
          python-version: "3.10"
      - name: Test the kernels on this processor
        run: cargo test --release --locked --lib --target-dir "$RUNNER_TEMP/target"
      - uses: PyO3/maturin-action@v1
        with:
          args: --release --out dist
          manylinux: auto
      - name: Solve a problem on the oldest Python and NumPy
        run: |
          python -m pip install "numpy==2.0.0" dist/*.whl
          python scripts/smoke.py
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - name: Run the tests on the wheel
        run: |
          python -m pip install --upgrade pip
          python -m pip install --group test dist/*.whl
          python -m pytest -n auto
      - uses: actions/upload-artifact@v6
        with:
          name: wheel-${{ matrix.os }}
          path: dist

  sdist:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: PyO3/maturin-action@v1
        with:
          command: sdist
          args: --out dist
      - uses: actions/upload-artifact@v6
        with:
          name: sdist
          path: dist

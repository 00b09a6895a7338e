# Runs the same commands as a developer does. What they test is set in the Makefile and
# in .ci/run, and not here.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  run:
    name: ${{ matrix.command }}
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        # .ci/run includes the tests of `make check`, but that reports much sooner.
        command: [make check, make demo, .ci/run]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: requirements-dev.txt
      # With no environment named, this only puts micromamba on PATH.
      - uses: mamba-org/setup-micromamba@v3
        if: matrix.command == '.ci/run'
        with:
          init-shell: none
      - run: ${{ matrix.command }}

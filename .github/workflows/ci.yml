name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        stages: [lint docs installs, test, bounds, lowest, benchmarks]
    env:
      # The outside test data is not in this repository. Where the runner has it, name its folder
      # in the repository variable LEAFCUBE_TEST_DATA; otherwise the tests that read it skip.
      LEAFCUBE_TEST_DATA: ${{ vars.LEAFCUBE_TEST_DATA || 'no-test-data' }}
      LEAFCUBE_TEST_NO_SKIPS: ${{ vars.LEAFCUBE_TEST_DATA && '1' || '' }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: ${{ runner.temp }}/bin/micromamba
      - run: PATH="$RUNNER_TEMP/bin:$PATH" .ci/run ${{ matrix.stages }}

  # leafcube has only been run on Linux so far; this job is where the other two get their trial.
  other-systems:
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - os: macos-latest
            tests: tests
          # Much of the suite forks, sends signals or writes over a mapped file.
          - os: windows-latest
            tests: tests/store tests/formats tests/writers/test_asdf.py
    env:
      LEAFCUBE_TEST_DATA: no-test-data
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install ".[test]" asdf
      - run: leafcube demo
      - run: python -m pytest -q -n 2 -m "not exhaustive" ${{ matrix.tests }}

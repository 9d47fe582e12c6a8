name: test

on:
  push:
    branches: [main]
  pull_request:

jobs:
  test:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        command: [.ci/run, make test-compat]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          # The last is the default; the newest jax and the H100 compiler take 3.12.
          python-version: |
            3.12
            3.11
      - run: ${{ matrix.command }}

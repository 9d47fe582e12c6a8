name: test

on:
  push:
    branches: [main]
  pull_request:

jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          # The last is the default; the newest jax and the H100 compiler take 3.12.
          python-version: |
            3.12
            3.11
      - run: .ci/run

name: tests

on:
  push:
    branches-ignore: [forkwatch-results]
  pull_request:

permissions:
  contents: read

concurrency:
  group: tests-${{ github.ref }}
  cancel-in-progress: true

jobs:
  tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.14"]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - name: Allow the user namespaces that contain trials, and let py-spy read their processes
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0 kernel.yama.ptrace_scope=0
      - run: pip install nox
      - run: nox -s lint tests

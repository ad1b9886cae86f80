# Clients release weekly. A new record type or file fails these tests before it blocks a user's move.
name: Latest clients

on:
  schedule:
    - cron: "17 5 * * *"
  workflow_dispatch:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.100"

jobs:
  clients:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
        with:
          # The clients' install scripts run unpinned.
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/setup-node@v7
        with:
          node-version: "26"
      - run: rustup toolchain install --profile minimal "$RUSTUP_TOOLCHAIN"
      - name: Allow the namespaces that keep the clients off the network
        run: sudo sysctl --write kernel.apparmor_restrict_unprivileged_userns=0
      - run: tests/clients/install --latest
      - run: tests/clients/run

name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    # scripts/test installs Debian packages; Ubuntu's Chromium is a snap.
    container: golang:1.26-bookworm
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # the compatibility tests read the released commit
      - name: Allow git to read the checkout
        run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run

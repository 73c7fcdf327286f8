name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 90

    # .ci/run installs its servers as root from Debian's packages. Ubuntu's Chromium is a snap.
    container:
      image: python:3.11-bookworm
      # --init reaps the processes that tests kill. The tests of a full disk mount a small tmpfs.
      options: --init --shm-size 2g --cap-add SYS_ADMIN --security-opt apparmor=unconfined

    services:
      postgres:
        image: postgres:15
        env:
          POSTGRES_HOST_AUTH_METHOD: trust
        options: --health-cmd pg_isready --health-interval 5s --health-retries 20

    env:
      DEBIAN_FRONTEND: noninteractive
      TEST_POSTGRESQL_URL: postgresql://postgres@postgres/postgres

    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # One check installs the project from this clone's git URL.

      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
          generate-run-shell: false

      - name: Let git read a clone that another user owns
        run: |
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          git config --global --add safe.directory "$GITHUB_WORKSPACE/.git"

      - run: .ci/run

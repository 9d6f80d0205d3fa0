#!/bin/sh
# Run imports.yaml over a part of Python's standard library, and see what a second run skips.
# Everything happens in a temporary folder, with a home of its own.
set -eu
work=$(mktemp -d)
export SUREFOOT_HOME="$work/home"
trap 'surefoot server stop >/dev/null; rm -rf "$work"' EXIT
cp -R "$(dirname "$0")" "$work/demo"
cd "$work/demo"
mkdir src
cp "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"/[p-t]*.py src

show() {
  printf '\n$ %s\n' "$1"
  eval "$1"
}
ran() { surefoot jobs last --json | grep -c '"cached":false' || true; }

show "cat imports.yaml"
show "surefoot run imports.yaml; cat top.txt"

printf '\nNothing has changed, so nothing runs.\n'
show "surefoot run imports.yaml"
[ "$(ran)" = 0 ]

printf '\nA comment changes one input. Its scan gives the same list, so rank stays cached.\n'
show "echo '# a comment' >> src/random.py"
show "surefoot run imports.yaml --dry-run"
show "surefoot run imports.yaml"
[ "$(ran)" = 1 ]

printf '\nA deleted output comes back from the store.\n'
show "rm top.txt; surefoot run imports.yaml"
[ -s top.txt ] && [ "$(ran)" = 0 ] || exit 1
show "surefoot why --file imports/random.txt"
show "surefoot audit"

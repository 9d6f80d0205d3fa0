#!/bin/sh
# Compress and checksum the modules of Python's standard library, one job for each.
# Everything happens in a temporary folder, with a home of its own.
set -eu
work=$(mktemp -d)
export SUREFOOT_HOME="$work/home"
trap 'surefoot server stop >/dev/null; rm -rf "$work"' EXIT
cd "$work"
ln -s "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" stdlib
mkdir packed

show() {
  printf '\n$ %s\n' "$1"
  eval "$1"
}

show "surefoot run --name pack --glob 'stdlib/*.py' --keep-order --shell \\
    'gzip -9 < {path} > packed/{path.name}.gz; sha256sum packed/{path.name}.gz' > SHA256SUMS"
show "head -n 3 SHA256SUMS"
show "sha256sum --check --quiet SHA256SUMS && echo all match"

printf '\nNow damage one file, and test them all.\n'
show "echo oops > packed/os.py.gz"
show "surefoot run --name check --glob 'packed/*.gz' -- gzip --test {} || echo exit status \$?"
show "surefoot why last"

printf '\nMend it, and run only what failed.\n'
show "gzip < stdlib/os.py > packed/os.py.gz; surefoot retry last; surefoot wait last"
show "surefoot status"
show "surefoot audit"

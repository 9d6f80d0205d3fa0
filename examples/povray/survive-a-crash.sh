#!/usr/bin/env bash
# Render 24 frames of an animation, and kill the server with kill -9 half-way through.
# Needs: apt-get install povray povray-examples
# Usage: survive-a-crash.sh [FOLDER]   (a new folder for the frames; the default is ./frames)
set -euo pipefail
scene=/usr/share/doc/povray/examples/animations/camera2/camera2.pov
mkdir "${1:-frames}"
cd "${1:-frames}"

# A home of its own, so that the server that gets killed is not yours.
SUREFOOT_HOME=$(mktemp -d)
export SUREFOOT_HOME
trap 'surefoot server stop >/dev/null; rm -rf "$SUREFOOT_HOME"' EXIT

# Each job also notes its frame in a file, as a record that owes nothing to Surefoot.
touch started.txt
surefoot run --name camera --range 1-24 -j 2 --env SCENE="$scene" --shell '
  echo {i} >> started.txt
  povray +I"$SCENE" +Oframe.png +W320 +H240 +A0.2 +KFI1 +KFF24 +KC +SF{i} +EF{i} +WT{cpus} -D 2>&1
' >/dev/null &
run=$!

while (($(wc -l < started.txt) < 12)) && kill -0 "$run"; do sleep 0.05; done
server=$(surefoot server status --json | sed 's/.*"pid":\([0-9]*\).*/\1/')
kill -9 "$server"
started=$(wc -l < started.txt)
echo "killed the server (pid $server) with $started of 24 frames started"
((started < 24))

wait "$run"  # It brings the server back by itself.

for frame in $(seq -w 1 24); do
  tail -c 8 "frame$frame.png" | grep -qa IEND  # Every whole PNG ends with this.
done
sort -n started.txt | diff - <(seq 24)
surefoot audit
echo "24 images in $PWD, each rendered once"

#!/usr/bin/env bash
# Run film.yaml, then have a few frames done again.
# Needs: apt-get install povray povray-examples ffmpeg
# Usage: film.sh [FOLDER]   (a new folder to work in; the default is ./film)
set -euo pipefail
work=${1:-film}
mkdir "$work"
cp "$(dirname "$0")/film.yaml" "$work"
cd "$work"

SUREFOOT_HOME=$(mktemp -d)
export SUREFOOT_HOME
trap 'surefoot server stop >/dev/null; rm -rf "$SUREFOOT_HOME"' EXIT

count_frames() {
  ffprobe -v error -count_frames -show_entries stream=nb_read_frames -of csv=p=0 film.mp4
}
run_twice() { surefoot jobs "$1" --json | grep '"number":2' | cut -d '"' -f 4; }

surefoot run film.yaml
[[ $(count_frames) == 24 ]]

echo "== Frames 7 to 9 lie in two chunks, and those are rendered again."
surefoot redo 1/render --where i=7-9
surefoot wait 1
diff <(run_twice 1/render) <(printf '1/render/%s\n' 5 9)

# POV-Ray writes the time into each image, so the chunks' frames are new files, and are graded again.
diff <(run_twice 1/grade) <(seq -f '1/grade/%g' 5 12)
surefoot why 1/grade/7
[[ $(count_frames) == 24 ]]
surefoot audit
echo "the film is $PWD/film.mp4"

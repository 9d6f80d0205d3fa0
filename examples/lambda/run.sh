#!/usr/bin/env bash
# Run align.yaml on simulated lambda phage reads, with one bad sample, and check it by hand.
# Needs: apt-get install bwa samtools bowtie2-examples
# Usage: run.sh [FOLDER]   (a new folder to work in; the default is ./lambda-run)
set -euo pipefail
data=/usr/share/doc/bowtie2/examples
work=${1:-lambda-run}
mkdir -p "$work/reads"
cp "$(dirname "$0")"/{align.yaml,samples.csv} "$work"
cd "$work"

SUREFOOT_HOME=$(mktemp -d)
export SUREFOOT_HOME
trap 'surefoot server stop >/dev/null; rm -rf "$SUREFOOT_HOME"' EXIT

# Seven lanes of 36,000 pairs, so that each sample has over 50 MB of reads.
for lane in 0 1 2 3 4 5 6; do
  wgsim -S $((lane + 1)) -N 36000 -1 150 -2 150 -e 0.005 "$data/reference/lambda_virus.fa.gz" \
    "reads/${lane}_1.fq" "reads/${lane}_2.fq" >/dev/null 2>&1
done
sha256sum reads/*.fq > reads.sha256

echo "== One lane of cedar has the wrong mates. The report covers the other samples."
mv reads/6_2.fq right.fq
cp reads/0_2.fq reads/6_2.fq
surefoot run align.yaml && exit 1
cat report.tsv
diff <(cut -f1 report.tsv) <(printf '%s\n' sample ash birch)

echo "== With the right mates, only the jobs that depend on that lane run."
mv right.fq reads/6_2.fq
surefoot run align.yaml
cat report.tsv
diff <(surefoot jobs last --json | grep '"cached":false' | cut -d '"' -f 4) \
  <(printf '2/%s\n' align/7 merge/3 report/1 compress/7 archive/1)

echo "== The same commands by hand give the same results."
mkdir -p by-hand
bwa index -p by-hand/ref "$data/reference/lambda_virus.fa.gz" 2>/dev/null
tail -n +2 samples.csv | while IFS=, read -r sample lane read1 read2; do
  bwa mem -K 10000000 -R "@RG\tID:$sample.$lane\tSM:$sample" by-hand/ref "$read1" "$read2" 2>/dev/null |
    samtools sort -o "by-hand/$sample.$lane.bam"
done
for sample in ash birch cedar; do
  samtools merge "by-hand/$sample.bam" "by-hand/$sample".L*.bam
  cmp <(samtools view "by-hand/$sample.bam") <(samtools view "bam/$sample.bam")
  count=$(samtools view -c "bam/$sample.bam")
  bytes=$(grep "^$sample," samples.csv | cut -d, -f3,4 | tr , '\n' | xargs cat | wc -c)
  ((count >= 144000 && bytes >= 50000000))
  echo "$sample: $count alignments of $((bytes / 1000000)) MB of reads are the same"
done
for reads in reads/*.fq; do
  gzip --fast --no-name --stdout "$reads" | cmp - "$reads.gz"
done
tar --sort=name --mtime=@0 --owner=0 --group=0 -c report.tsv reads/*.fq | cmp - delivery.tar
sha256sum --check --quiet reads.sha256
echo "The compressed reads and the archive are the same, and the reads are untouched."
surefoot audit

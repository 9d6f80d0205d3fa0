#!/usr/bin/env bash
# Run align.yaml on the lambda phage reads, with one bad sample, and check it against bwa by hand.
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

# Cut the 10,000 pairs into seven lanes.
for end in 1 2; do
  zcat "$data/reads/reads_$end.fq.gz" | split -l 6000 -d -a 1 --additional-suffix "_$end.fq" - reads/
done

echo "== One lane of cedar has the wrong mates. The report covers the other samples."
mv reads/6_2.fq right.fq
cp reads/0_2.fq reads/6_2.fq
surefoot run align.yaml && exit 1
cat report.tsv
diff <(cut -f1 report.tsv) <(printf '%s\n' sample ash birch)

echo "== With the right mates, only that lane, its sample and the report run."
mv right.fq reads/6_2.fq
surefoot run align.yaml
cat report.tsv
diff <(surefoot jobs last --json | grep '"cached":false' | cut -d '"' -f 4) \
  <(printf '2/%s\n' align/7 merge/3 report/1)

echo "== The same commands by hand give the same alignments."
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
  ((count >= 5000))
  echo "$sample: $count alignments are the same"
done
surefoot audit

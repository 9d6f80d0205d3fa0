# Align paired-end reads lane by lane, merge each sample, report on the samples that worked, and pack
# up the reads.
params:
  samples: {type: file, default: samples.csv, help: "A sheet of sample, lane, read1 and read2"}
  reference:
    type: file
    default: /usr/share/doc/bowtie2/examples/reference/lambda_virus.fa.gz
steps:
  index:
    outputs: [index/]
    run: bwa index -p index/ref {reference}
  align:
    each: {sheet: "{samples}"}
    inputs: [index/, "{read1}", "{read2}"]
    outputs: ["lanes/{sample}/{lane}.bam"]
    # -K fixes the size of bwa's batches, so that the result does not depend on {cpus}.
    run: |
      bwa mem -t {cpus} -K 10000000 -R '@RG\tID:{sample}.{lane}\tSM:{sample}' \
        index/ref {read1} {read2} | samtools sort -o {outputs}
  merge:
    each: {sheet: "{samples}", by: [sample]}
    inputs: ["lanes/{sample}/*.bam"]
    outputs: [{path: "bam/{sample}.bam", with: [.bai]}]
    run: samtools merge {outputs} {inputs} && samtools index {outputs}
  report:
    inputs: [{path: "bam/*.bam", with: [.bai], partial: true}]
    outputs: [report.tsv]
    run: |
      printf 'sample\tmapped\tunmapped\n' > report.tsv
      for bam in {inputs}; do
        samtools idxstats "$bam" |
          awk -v OFS='\t' -v name="$(basename "$bam" .bam)" '{m += $3; u += $4} END {print name, m, u}'
      done >> report.tsv
  # A job's inputs are files of its own, so gzip may replace them and tar finds no links.
  compress:
    after: report
    each: {sheet: "{samples}"}
    inputs: ["{read1}", "{read2}"]
    outputs: ["{read1}.gz", "{read2}.gz"]
    run: gzip --fast --no-name {inputs}
  archive:
    inputs: [report.tsv, "reads/*.fq"]
    outputs: [delivery.tar]
    run: tar --sort=name --mtime=@0 --owner=0 --group=0 -cf {outputs} {inputs}

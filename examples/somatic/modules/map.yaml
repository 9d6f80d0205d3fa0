# Check, trim and align each lane of some samples, and make bam/SAMPLE.bam for each of them.
params:
  samples: {type: file, help: The sample sheet}
  only: {help: The status of the samples to map}
  index: {help: The directory of bwa's index}
  min_reads: {type: int, default: 0, help: Omit a sample with fewer mapped reads}
  skip_trim: {type: bool, default: false}
  bwa_args: ""

steps:
  # seqtk and bwa take a truncated file for a shorter one, so look for damage first.
  check:
    each: {sheet: "{samples}", where: status == only}
    inputs: ["{fastq_1}", {path: "{fastq_2}", optional: true}]
    outputs: ["qc/{sample}_{lane}.txt"]
    run: |
      gzip --test {inputs}
      cat {inputs} | seqtk fqchk - > {outputs}

  # A single-end lane has a blank fastq_2, and so it makes only one file.
  trim:
    when: not skip_trim
    after_each: check
    each: {sheet: "{samples}", where: status == only}
    inputs: ["{fastq_1}", {path: "{fastq_2}", optional: true}]
    outputs:
      first: {path: "trimmed/{sample}_{lane}_1.fq", temp: true}
      second: {path: "trimmed/{sample}_{lane}_2.fq", temp: true, optional: true}
    run: |
      seqtk trimfq -q 0.3 {fastq_1} > {outputs.first}
      if [ -n {fastq_2} ]; then seqtk trimfq -q 0.3 {fastq_2} > {outputs.second}; fi

  # -K fixes the size of bwa's batches, so that the result does not depend on the number of CPUs.
  align:
    after_each: check
    each: {sheet: "{samples}", where: status == only}
    inputs:
      index: "{index}/"
      first: {first_of: ["trimmed/{sample}_{lane}_1.fq", "{fastq_1}"]}
      second: {first_of: ["trimmed/{sample}_{lane}_2.fq", "{fastq_2}"], optional: true}
    outputs: [{path: "lanes/{sample}/{lane}.bam", temp: true}]
    memory: {expr: "(500*M + 2*size(inputs.index)) * attempt"}
    run: |
      bwa mem -t {cpus} -K 10000000 {bwa_args:split} -R '@RG\tID:{sample}.{lane}\tSM:{sample}' \
        {index}/ref {inputs.first} {inputs.second} | samtools sort -m 200M -o {outputs}
      echo "mapped=$(samtools view -c -F 0x904 {outputs})" >> "$SUREFOOT_RETURN"

  # This is the quality gate. If a sample is omitted here, so is every job that needs its BAM file.
  merge:
    when: sum(int(returns.align.mapped)) >= min_reads
    each: {sheet: "{samples}", where: status == only, by: sample}
    inputs: ["lanes/{sample}/{lane}.bam"]
    outputs: [{path: "bam/{sample}.bam", with: [.bai]}]
    run: samtools merge {outputs} {inputs} && samtools index {outputs}

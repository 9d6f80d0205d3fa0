# Find the variants that each tumour has and that its patient's normal sample does not.
name: somatic
params:
  samples:
    type: file
    default: samples.csv
    help: A sheet of patient, sample, status, lane, fastq_1 and fastq_2, with a row for each lane
  reference: {type: file, default: reference.fa, help: A FASTA file in the analysis directory}
  skip_trim: {type: bool, default: false, help: Align the reads as they are}
  min_normal_reads: {type: int, default: 3000, help: Omit a normal with fewer mapped reads}
  min_tumour_reads: {type: int, default: 5000, help: Omit a tumour with fewer mapped reads}
  interval_size: {type: int, default: 20000, min: 1, help: The bases that one job calls}
  bwa_args: {default: "", help: More options for bwa mem}

profiles:
  # pools/hpc.yaml describes the pool.
  cluster:
    defaults: {pool: hpc, timeout: 30m, retries: 1}
    steps:
      "*.align": {cpus: 4}

steps:
  bwa_index:
    outputs: [bwa/]
    run: bwa index -p bwa/ref {reference}

  faidx:
    outputs: ["{reference}.fai"]
    run: samtools faidx {reference}

  intervals:
    inputs: ["{reference}.fai"]
    outputs: [intervals.txt]
    run: awk -v size={interval_size} -f {here}/intervals.awk {inputs} > {outputs}

  # Normals and tumours are mapped in the same way, but a tumour needs more reads.
  normal:
    use: modules/map.yaml
    with:
      samples: "{samples}"
      only: normal
      index: bwa
      min_reads: "{min_normal_reads}"
      skip_trim: "{skip_trim}"
      bwa_args: "{bwa_args}"

  tumour:
    use: modules/map.yaml
    with:
      samples: "{samples}"
      only: tumour
      index: bwa
      min_reads: "{min_tumour_reads}"
      skip_trim: "{skip_trim}"
      bwa_args: "{bwa_args}"

  # There is a job for each tumour and each interval.
  call:
    each:
      sheet: "{samples}"
      where: status == "tumour"
      by: sample
      join:
        normal: {where: status == "normal", by: sample, on: patient}
      lines: intervals.txt
    inputs:
      fai: "{reference}.fai"
      normal: {path: "bam/{normal.sample}.bam", with: [.bai]}
      tumour: {path: "bam/{sample}.bam", with: [.bai]}
    outputs: [{path: "calls/{sample}/{line}.bcf", temp: true}]
    run: |
      bcftools mpileup -Ou -a AD,DP -f {reference} -r {line} {inputs.normal} {inputs.tumour} |
        bcftools call -mv -Ob -o {outputs}

  # Keep a variant if the normal (sample 0) has no read with it, and the tumour (sample 1) has several.
  filter:
    each: {sheet: "{samples}", where: status == "tumour", by: sample}
    inputs: ["calls/{sample}/*.bcf"]
    outputs: ["vcf/{sample}.vcf"]
    run: |
      bcftools concat -Ou {inputs} |
        bcftools view -i 'FMT/DP[0] >= 5 && FMT/AD[0:1] == 0 && FMT/AD[1:1] >= 4' -o {outputs}
      echo "variants=$(bcftools view -H {outputs} | wc -l)" >> "$SUREFOOT_RETURN"

  # List the tumours that have each variant. With `partial`, a failed patient does not hold it back.
  cohort:
    inputs: [{path: "vcf/*.vcf", partial: true}]
    outputs: [cohort.tsv]
    conda: envs/cohort.yaml
    run: |
      for vcf in {inputs}; do
        tumour=$(bcftools query -l "$vcf" | tail -n 1)
        bcftools query -s "$tumour" -f '%CHROM\t%POS\t%REF\t%ALT\t[%SAMPLE]\n' "$vcf"
      done | sort -k1,1 -k2,2n -k4 | datamash groupby 1,2,3,4 collapse 5 > {outputs}

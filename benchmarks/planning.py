"""Plan and submit a pipeline with conditions and a join, beside Snakemake's dry run of the same.

Half of the samples are tumours, and a tenth are already trimmed. Both tools must count the same
jobs to run. Surefoot also hashes every input, stores it, and saves the batch.
"""

import os
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.rig import ENVIRONMENT, Figure, in_turn, new_home, ratio
from benchmarks.workflows import SNAKEMAKE, project

SAMPLES = 10_000

PIPELINE = """
steps:
  trim:
    when: kind == "raw"
    each: {sheet: samples.csv}
    inputs: ["{fastq}"]
    outputs: ["trimmed/{sample}.fq"]
    run: cat {inputs} > {outputs}
  align:
    each: {sheet: samples.csv}
    inputs: [{first_of: ["trimmed/{sample}.fq", "{fastq}"]}]
    outputs: ["bam/{sample}.bam"]
    run: cat {inputs} > {outputs}
  stats:
    each: {sheet: samples.csv}
    inputs: ["bam/{sample}.bam"]
    outputs: ["stats/{sample}.txt"]
    run: cat {inputs} > {outputs}
  call:
    each:
      sheet: samples.csv
      where: status == "tumour"
      join: {normal: {where: status == "normal", on: patient}}
    inputs: ["bam/{sample}.bam", "bam/{normal.sample}.bam"]
    outputs: ["vcf/{sample}.vcf"]
    run: cat {inputs} > {outputs}
  annotate:
    each: {sheet: samples.csv, where: status == "tumour"}
    inputs: ["vcf/{sample}.vcf"]
    outputs: ["annotated/{sample}.vcf"]
    run: cat {inputs} > {outputs}
"""
SNAKEFILE = """
import csv
ROWS = {row["sample"]: row for row in csv.DictReader(open("samples.csv"))}
NORMALS = {row["patient"]: name for name, row in ROWS.items() if row["status"] == "normal"}
TUMOURS = [name for name, row in ROWS.items() if row["status"] == "tumour"]

def reads(wildcards):
    row = ROWS[wildcards.sample]
    return f"trimmed/{wildcards.sample}.fq" if row["kind"] == "raw" else row["fastq"]

rule all:
    input:
        expand("stats/{sample}.txt", sample=ROWS),
        expand("annotated/{sample}.vcf", sample=TUMOURS)
rule trim:
    input: lambda wildcards: ROWS[wildcards.sample]["fastq"]
    output: "trimmed/{sample}.fq"
    shell: "cat {input} > {output}"
rule align:
    input: reads
    output: "bam/{sample}.bam"
    shell: "cat {input} > {output}"
rule stats:
    input: "bam/{sample}.bam"
    output: "stats/{sample}.txt"
    shell: "cat {input} > {output}"
rule call:
    input: "bam/{sample}.bam", lambda w: f"bam/{NORMALS[ROWS[w.sample]['patient']]}.bam"
    output: "vcf/{sample}.vcf"
    shell: "cat {input} > {output}"
rule annotate:
    input: "vcf/{sample}.vcf"
    output: "annotated/{sample}.vcf"
    shell: "cat {input} > {output}"
"""


@contextmanager
def study(file: str, text: str, samples: int) -> Iterator[Path]:
    with project(file, text) as folder:
        (folder / "reads").mkdir()
        rows = ["patient,sample,status,kind,fastq"]
        for n in range(samples):
            status, kind = "tumour" if n % 2 else "normal", "raw" if n % 10 else "trimmed"
            rows.append(f"p{n // 2},s{n},{status},{kind},reads/s{n}.fq")
            (folder / f"reads/s{n}.fq").write_text(f"@s{n}\nACGT\n+\nIIII\n")
        (folder / "samples.csv").write_text("\n".join(rows) + "\n")
        os.sync()  # Otherwise the timed command's first sync would write out the whole study.
        yield folder


def jobs_to_run(samples: int) -> int:
    return 4 * samples - samples // 10


def pipeline(rounds: int) -> Iterator[Figure]:
    def ours(samples: int) -> float:
        with new_home() as home, study("w.yaml", PIPELINE, samples) as folder:
            elapsed = home.seconds("run", str(folder / "w.yaml"), "--paused", "--detach")
            while (counts := home.json("status", "1")["counts"])["omitted"] < samples // 10:
                time.sleep(0.2)
            assert sum(counts.values()) - counts["omitted"] == jobs_to_run(samples)
            home.seconds("cancel", "1")
            return elapsed

    def theirs() -> float:
        with study("Snakefile", SNAKEFILE, SAMPLES) as folder:
            command = (SNAKEMAKE, "--dry-run", "--cores", "2", "--scheduler", "greedy")
            began = time.perf_counter()
            done = subprocess.run(
                (*command, "--quiet", "rules"),
                cwd=folder,
                env=ENVIRONMENT,
                capture_output=True,
                text=True,
                check=True,
            )
            elapsed = time.perf_counter() - began
            total = re.findall(r"^total +(\d+)$", done.stdout + done.stderr, re.MULTILINE)[0]
            assert int(total) == jobs_to_run(SAMPLES) + 1
            return elapsed

    times = in_turn(
        rounds, theirs=theirs, ours=lambda: ours(SAMPLES), large=lambda: ours(10 * SAMPLES)
    )
    yield ratio(
        f"planning {SAMPLES:,} samples: Snakemake over ours",
        times["theirs"],
        times["ours"],
        None,
        5,
    )
    yield ratio(
        "  time per job at 10x the size", [each / 10 for each in times["large"]], times["ours"], 1.3
    )

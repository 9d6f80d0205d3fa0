"""Make a small tumour/normal study from the lambda phage reads of Debian's bowtie2-examples.

Usage: python3 make_study.py DIRECTORY

Each patient's samples share out the same 10,000 read pairs, so all of them have the variants that
those reads come with. The tumours also get the variants that planted.tsv lists.
"""

import csv
import gzip
import random
import re
import sys
from pathlib import Path

DATA = Path("/usr/share/doc/bowtie2/examples")
SEQUENCE_NAME = "NC_001416.1"
COMPLEMENT = str.maketrans("ACGT", "TGCA")
FLANK_BASES = 12

# These are the patient, sample, status, lane, number of ends, and number of reads for each end.
LANES = [
    ("ash", "ash-N", "normal", "L1", 2, 2000),
    ("ash", "ash-N", "normal", "L2", 2, 2000),
    ("ash", "ash-T", "tumour", "L1", 2, 2800),
    ("ash", "ash-T", "tumour", "L2", 2, 2800),
    ("ash", "ash-relapse", "tumour", "L1", 2, 400),  # It has too few reads to pass the gate.
    ("birch", "birch-N", "normal", "L1", 1, 5000),
    ("birch", "birch-T", "tumour", "L1", 2, 3500),
    ("birch", "birch-T", "tumour", "L2", 1, 1500),
    ("cedar", "cedar-N", "normal", "L1", 2, 4000),
    ("cedar", "cedar-T", "tumour", "L1", 2, 3000),
    ("cedar", "cedar-T", "tumour", "L2", 2, 3000),
]
# The reads are shallow and noisy, so these positions are among the best covered.
PLANTED = {
    "ash-T": [5201, 20211, 30783, 43732],
    "birch-T": [12781, 20211, 47342],
    "cedar-T": [20211, 33323],
}
TRUNCATED = "reads/cedar-T_L2_2.fq.gz"


def read_records(path: Path) -> list[list[str]]:
    with gzip.open(path, "rt") as file:
        lines = file.read().splitlines()
    return [lines[at : at + 4] for at in range(0, len(lines), 4)]


def substitutions(genome: str, positions: list[int]) -> list[tuple[re.Pattern[str], str]]:
    """Return a pattern that finds each position on each strand, with the base to put there."""
    found = []
    for position in positions:
        around = genome[position - 1 - FLANK_BASES : position + FLANK_BASES]
        for strand in (around, around.translate(COMPLEMENT)[::-1]):
            left, base, right = strand[:FLANK_BASES], strand[FLANK_BASES], strand[-FLANK_BASES:]
            pattern = re.compile(f"{base}(?:(?<={left}{base})|(?={right}))")
            found.append((pattern, base.translate(COMPLEMENT)))
    return found


def write_reads(
    path: Path, records: list[list[str]], changes: list[tuple[re.Pattern[str], str]]
) -> None:
    lines = []
    for name, bases, plus, qualities in records:
        planted = bases
        for pattern, base in changes:
            planted = pattern.sub(base, planted)
        lines.append(f"{name}\n{planted}\n{plus}\n{qualities}\n")
    path.write_bytes(gzip.compress("".join(lines).encode(), compresslevel=1, mtime=0))


def main(study: Path) -> None:
    (study / "reads").mkdir(parents=True)
    with gzip.open(DATA / "reference/lambda_virus.fa.gz", "rt") as file:
        _, *lines = file.read().split("\n")
    (study / "reference.fa").write_text("\n".join([f">{SEQUENCE_NAME}", *lines]))
    genome = "".join(lines)
    ends = [read_records(DATA / f"reads/reads_{end}.fq.gz") for end in (1, 2)]

    unused = {lane[0]: random.Random(lane[0]).sample(range(10_000), 10_000) for lane in LANES}
    with open(study / "samples.csv", "w") as file:
        sheet = csv.writer(file, lineterminator="\n")
        sheet.writerow(["patient", "sample", "status", "lane", "fastq_1", "fastq_2"])
        for patient, sample, status, lane, end_count, read_count in LANES:
            chosen = [unused[patient].pop() for _ in range(read_count)]
            changes = substitutions(genome, PLANTED.get(sample, []))
            paths = ["", ""]
            for end in range(end_count):
                paths[end] = f"reads/{sample}_{lane}_{end + 1}.fq.gz"
                write_reads(study / paths[end], [ends[end][at] for at in chosen], changes)
            sheet.writerow([patient, sample, status, lane, *paths])

    with open(study / "planted.tsv", "w") as file:
        for sample, positions in PLANTED.items():
            for position in positions:
                base = genome[position - 1]
                print(sample, position, base, base.translate(COMPLEMENT), sep="\t", file=file)

    # One file is cut short, as if its download had stopped. The whole file is kept beside it.
    whole = (study / TRUNCATED).rename(study / f"{TRUNCATED}.whole").read_bytes()
    (study / TRUNCATED).write_bytes(whole[: len(whole) // 2])


if __name__ == "__main__":
    if len(sys.argv) != 2 or Path(sys.argv[1], "reads").exists():
        sys.exit("Usage: python3 make_study.py DIRECTORY (a directory that has no study yet)")
    main(Path(sys.argv[1]))

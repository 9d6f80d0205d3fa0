"""The tumour/normal example, with its study, and the same analysis done by hand."""

import csv
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.conda_channel import CondaChannel
from tests.support.lambda_phage import DATA
from tests.support.needs import need, need_program

EXAMPLE = Path(__file__).parents[2] / "examples/somatic"
PIPELINE = EXAMPLE / "main.yaml"
TRUNCATED = "reads/cedar-T_L2_2.fq.gz"
SOMATIC = "FMT/DP[0] >= 5 && FMT/AD[0:1] == 0 && FMT/AD[1:1] >= 4"


def make_study(sf):
    """Put the study in the working directory, and datamash in a stand-in for conda-forge."""
    for name in ("bwa", "samtools", "bcftools", "seqtk", "datamash"):
        need_program(name)
    need(DATA.exists(), "needs reads: apt-get install bowtie2-examples")
    subprocess.run([sys.executable, EXAMPLE / "make_study.py", sf.work], check=True)
    channel = CondaChannel(sf.root / "mirror")
    channel.add("datamash", "1.7", {"bin/datamash": Path(shutil.which("datamash"))})
    # Only the conda environment can then give a job a datamash that works.
    (hidden := sf.root / "hidden").mkdir()
    (hidden / "datamash").symlink_to(shutil.which("false"))
    sf.env |= channel.variables | {"PATH": f"{hidden}:{sf.env['PATH']}"}


def mend(sf):
    (sf.work / f"{TRUNCATED}.whole").replace(sf.work / TRUNCATED)


def planted(sf):
    """The tumour, position, reference base and new base of each planted variant."""
    return {tuple(line.split()) for line in sf.read("planted.tsv").splitlines()}


def found(sf):
    """The same four values for each variant in the pipeline's last output."""
    rows = [line.split("\t") for line in sf.read("cohort.tsv").splitlines()]
    return {(tumour, *row[1:4]) for row in rows for tumour in row[4].split(",")}


def _records(vcf):
    return [line for line in vcf.read_text().splitlines() if not line.startswith("##")]


def variants(sf):
    return {vcf.stem: _records(vcf) for vcf in sf.work.glob("vcf/*.vcf")}


def variants_by_hand(sf, patients, is_trimmed):
    """Run the tools in one script, and call the whole genome at once."""
    folder = sf.root / f"by-hand-{is_trimmed}"
    folder.mkdir()
    shutil.copy(sf.work / "reference.fa", folder)
    script = ["set -euo pipefail", "bwa index reference.fa"]
    for row in csv.DictReader(sf.read("samples.csv").splitlines()):
        if row["patient"] not in patients:
            continue
        sample, lane = row["sample"], row["lane"]
        reads = [shlex.quote(str(sf.work / row[end])) for end in ("fastq_1", "fastq_2") if row[end]]
        if is_trimmed:
            reads = [f"<(seqtk trimfq -q 0.3 {path})" for path in reads]
        script.append(
            f"bwa mem -K 10000000 -R '@RG\\tID:{sample}.{lane}\\tSM:{sample}' reference.fa "
            f"{' '.join(reads)} | samtools sort -o {sample}.{lane}.bam"
        )
    for patient in patients:
        normal, tumour = f"{patient}-N", f"{patient}-T"
        script += [f"samtools merge {each}.bam {each}.L*.bam" for each in (normal, tumour)]
        script.append(
            f"bcftools mpileup -Ou -a AD,DP -f reference.fa {normal}.bam {tumour}.bam | "
            f"bcftools call -mv -Ou | bcftools view -i '{SOMATIC}' -o {tumour}.vcf"
        )
    done = subprocess.run(["bash", "-c", "\n".join(script)], cwd=folder, capture_output=True)
    assert done.returncode == 0, done.stderr
    return {vcf.stem: _records(vcf) for vcf in folder.glob("*.vcf")}

"""The tumour/normal pipeline, with the real tools. It runs on Slurm in engines/test_slurm.py."""

import pytest

from tests.support import somatic_study as study

pytestmark = [pytest.mark.slow, pytest.mark.one_ledger, pytest.mark.timeout(240)]


def run(sf, *arguments, code=0):
    return sf("run", study.PIPELINE, "-C", ".", *arguments, code=code)


def test_a_corrupt_sample_stops_only_its_patient_and_the_variants_are_those_found_by_hand(sf):
    study.make_study(sf)
    planted = study.planted(sf)

    assert f"{study.TRUNCATED}: unexpected end of file" in run(sf, code=1).err
    stopped = [job for job in sf.jobs() if job.state in ("failed", "skipped")]
    assert {job.values["sample"] for job in stopped} == {"cedar-T"}
    assert [job.id for job in stopped if job.state == "failed"] == ["1/tumour.check/7"]
    assert {job.values["sample"] for job in sf.jobs() if job.state == "omitted"} == {"ash-relapse"}
    assert "the parameter min_reads is 5000" in sf("why", "1/tumour.merge/2").out
    assert study.found(sf) == {variant for variant in planted if variant[0] != "cedar-T"}

    study.mend(sf)
    run(sf)
    assert {job.values.get("sample") for job in sf.jobs() if job.attempts} == {"cedar-T", None}
    assert study.found(sf) == planted
    trimmed = study.variants(sf)
    assert trimmed == study.variants_by_hand(sf, ["ash", "birch", "cedar"], is_trimmed=True)
    assert not any((sf.work / name).exists() for name in ("trimmed", "lanes", "calls"))

    # Birch has a single-end sample, and a sample with both kinds of lane.
    header, *rows = sf.read("samples.csv").splitlines(keepends=True)
    sf.write("birch.csv", header + "".join(row for row in rows if row.startswith("birch,")))
    run(sf, "-p", "skip_trim=true", "-p", "samples=birch.csv")
    assert {job.state for job in sf.jobs() if ".trim/" in job.id} == {"omitted"}
    assert study.found(sf) == {variant for variant in planted if variant[0] == "birch-T"}
    untrimmed = study.variants_by_hand(sf, ["birch"], is_trimmed=False)["birch-T"]
    assert study.variants(sf)["birch-T"] == untrimmed != trimmed["birch-T"]

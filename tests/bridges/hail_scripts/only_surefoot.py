"""What Hail's local backend cannot show. The first argument names the functions to call."""

import os
import sys
import warnings
from pathlib import Path

import hailtop.batch as hb
import pytest

import surefoot
from surefoot.hail import Backend


def ran():
    names = sorted(Path("record").read_text().split())
    Path("record").write_text("")
    return names


def settings():
    b = hb.Batch(
        "settings",
        Backend(retries=2),
        default_memory="lowmem",
        default_cpu="250m",
        default_timeout=90,
        default_storage="1M",
        default_spot=True,
    )
    b.new_job("defaults").command("true")
    b.new_job("own").cpu(1).memory("0.1G").timeout(None).spot(False).n_max_attempts(1)
    run = b.run(wait=False)
    status = run.wait()
    assert (status["state"], status["n_succeeded"], run.id) == ("success", 2, 1), status
    assert b.run() is run


def failure():
    b = hb.Batch(backend=Backend())
    early = b.new_job("stops early").command("(exit 4)").command("true")
    forgets = b.new_job("forgets")
    b.write_output(forgets.command(f": {forgets.ofile}").ofile, "forgotten")
    with pytest.raises(surefoot.JobFailed, match=r'Hail job "stops early".*code 4') as raised:
        b.run()
    assert "ofile was not made" in str(raised.value), raised.value
    b.new_job("follows").depends_on(early).command("touch $WORK/followed")
    assert b.run(wait=False).wait()["n_cancelled"] == 1
    assert not os.path.exists("followed") and not os.path.exists("forgotten")


def cache():
    def run(backend):
        b = hb.Batch(backend=backend)
        jobs = [b.new_job(name) for name in ("pure", "reader", "ordered", "effect")]
        pure, reader, ordered, _ = jobs
        for job in jobs:
            job.command(f"echo {job.name} >> $WORK/record; rm -rf ./*")
        pure.command(f"cat {b.read_input_group(txt='in.txt')}.txt > {pure.early}")
        pure.early.add_extension(".txt")
        reader.command(f"cat {pure.early} > {reader.ofile}")
        ordered.depends_on(pure).command(f"date > {ordered.ofile}")
        b.write_output(reader.ofile, "out.txt")
        b.write_output(ordered.ofile, "date.txt")
        b.run()
        return ran(), Path("out.txt").read_text()

    everything = ["effect", "ordered", "pure", "reader"]
    Path("in.txt").write_text("1")
    assert run(Backend(cache=True)) == (everything, "1")
    assert run(Backend(cache=True)) == (["effect", "ordered"], "1")
    assert run(Backend()) == (everything, "1")
    Path("in.txt").write_text("2")
    assert run(Backend(cache=True)) == (everything, "2")


def chain():
    b = hb.Batch(backend=Backend())
    previous = b.read_input("in.txt")
    for name in ("ping", "pong") * 2:
        job = b.new_job(name)
        previous = job.command(f"(cat {previous}; echo {name}) > {job.ofile}").ofile
    b.write_output(previous, "chain.txt")
    b.write_output(b.new_python_job().call(len, "x" * 2_000_000).as_str(), "length.txt")
    b.run()
    assert Path("length.txt").read_text() == "2000000\n"
    assert Path("chain.txt").read_text() == "2ping\npong\nping\npong\n"


def loop():
    b = hb.Batch(backend=Backend())
    for number in range(int(os.environ.get("SAMPLES", 150))):
        sample = "".join(chr(ord("a") + int(digit)) for digit in str(number))
        align = b.new_job(f"align-{sample}").memory(f"{10 + number % 7}Mi")
        align.command(f"echo {sample} > {align.bam}")
        b.new_job(f"count {number}").command(f"wc {align.bam}")
    b.run(dry_run=True)
    run = b.run(wait=False)
    run.cancel()
    assert [step.name for step in run.handle.status().steps] == ["align", "count"]


def refusals():
    def refused(message, build, **arguments):
        b = hb.Batch(backend=Backend())
        build(b, b.new_job("mine"))
        with pytest.raises(surefoot.BadInput, match=message) as raised:
            b.run(**arguments)
        assert "bridges/hail" not in str(raised.value)

    def reads_destination(as_word):
        def build(b, job):
            b.write_output(job.command(f"date > {job.ofile}").ofile, "../made")
            b.new_job().depends_on(job).command(f"cat {as_word(b, os.path.abspath('../made'))}")

        return build

    def hides_resource(b, job):
        hidden = job.command(f"date > {job.ofile}").ofile
        b.new_python_job().call(lambda: hidden)

    refused('"mine": cloudfuse', lambda b, job: job.cloudfuse("bucket", "/mnt"))
    refused('"mine": "lots" is not a valid memory', lambda b, job: job.memory("lots"))
    refused("absent.txt", lambda b, job: job.command(f"cat {b.read_input('absent.txt')}"))
    refused("callback", lambda b, job: None, callback="http://localhost/")
    refused("may not be there yet", reads_destination(lambda b, path: path))
    refused("may not be there yet", reads_destination(hb.Batch.read_input))
    refused("hidden inside a function", hides_resource)
    refused("cannot be pickled", lambda b, job: b.new_python_job().call(list, (i for i in "a")))
    with pytest.raises(surefoot.BadInput, match="retrys"):
        Backend(retrys=1)
    with pytest.raises(surefoot.BadInput, match="from_batch_id"):
        hb.Batch.from_batch_id(1, backend=Backend())

    b = hb.Batch(backend=Backend(), requester_pays_project="lab")
    b.new_job().regions(["us-east1"]).always_copy_output().n_max_attempts(3)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert b.run(dry_run=True) is None
    for name in "regions", "always_copy_output", "n_max_attempts", "requester_pays_project":
        assert any(f"ignores {name}" in str(each.message) for each in caught), name


def image():
    b = hb.Batch(backend=Backend(), default_image=os.environ["IMAGE"], default_shell="/bin/sh")
    first, second = b.new_job(), b.new_job()
    pair = b.read_input_group(a="a.txt", b=os.path.abspath("../b.txt"))
    first.command(f"cd /; cat /version {pair}.a {pair}.b > {first.ofile}")
    second.command(f"tr a-z A-Z < {first.ofile} > {second.ofile}")
    b.write_output(second.ofile, "out.txt")
    b.run(verbose=True, delete_scratch_on_exit=False)

    b = hb.Batch(backend=Backend(), default_python_image=os.environ["IMAGE"])
    b.new_python_job().call(os.getpid)
    with pytest.raises(surefoot.JobFailed, match="code 127"):  # The image has no Python.
        b.run()


def bucket():
    url = os.environ["BUCKET"]
    b = hb.Batch(backend=Backend())
    job, pair = b.new_job(), b.read_input_group(a=f"{url}/x/a.txt", b=f"{url}/y/b.txt")
    job.declare_resource_group(both={"txt": "{root}.txt"})
    job.command(f"cat {pair}.a {pair.b} {b.read_input(f'{url}/x/a.txt')} > {job.both}.txt")
    b.write_output(job.both, f"{url}/out/both")
    b.write_output(pair.b, "b.txt")
    b.run()


for name in sys.argv[1:]:
    globals()[name]()

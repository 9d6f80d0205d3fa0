"""Scripts as a Hail user writes them. Each gets a backend, and a folder for its outputs."""

import asyncio
import os
import subprocess
import sys
from os.path import abspath

import hailtop.batch as hb

import surefoot


def bash_jobs(backend, out):
    b = hb.Batch(name="bash", backend=backend, default_cpu="250m", default_memory="1Gi")
    words = b.read_input("words.txt")
    odd = b.read_input(abspath("../it's {a} $file.txt"))
    outside = b.read_input(abspath("../outside.txt"))
    pair = b.read_input_group(bam=abspath("reads/a.bam"), bai=abspath("indexes/a.bam.bai"))

    first = b.new_job(name="1st job: sort & count", attributes={"sample": "a\nb"})
    first.env("GREETING", "hello")
    first.command(f"sort {words} > words.txt; cp words.txt {first.ofile}")
    first.command(f"mkdir sub; cd sub; KEPT=yes; echo $GREETING > {first['odd name']}")
    first.command(f"echo $KEPT > $BATCH_TMPDIR/note; cat ../note >> {first['odd name']}")
    first.command(f"yes | head -1 >> {first.ofile}; : {first.never_made}")
    first.command(f"mkdir {first.parts}; split -l 2 {words} {first.parts}/part-")
    first.command(f"ln -s {first.ofile} {first.alias}")

    convert = b.new_job(shell="/bin/sh")
    convert.declare_resource_group(plink={"bed": "{root}.bed", "log": "{root}-run.txt"})
    convert.command(f"cat {pair}.bam {pair}.bai {pair.bam}.bai > {convert.plink}.bed")
    convert.command(f"basename {odd} > {convert.plink.log}; cat {odd} >> {convert.plink.log}")
    convert.table.add_extension(".tsv")
    convert.command(f"basename {convert.table} > {convert.table}; cat {outside} >> {convert.table}")

    last = b.new_job(name="gather")
    last.command(f"cat {convert.plink}.bed {convert.plink.log} {convert.table} > {last.ofile}")
    last.command(f"cat {first.alias} {first['odd name']} {first.parts}/* >> {last.ofile}")
    last.command(f"# {'long ' * 4000}\necho end >> {last.ofile}")
    b.write_output(last.ofile, f"{out}/gathered.txt")
    b.write_output(first.parts, f"{out}/parts")
    b.write_output(convert.plink, f"{out}/plink")
    b.write_output(pair, f"{out}/pair")
    b.run()


def python_jobs(backend, out):
    table = list(range(5000))

    def look_up(at):
        return {"value": table[at]}

    def combine(listed, named, reads):
        with open(named["file"]) as text, open(reads["bam"]) as bam:
            return [[each["value"] for each in listed], named["pair"][1], text.read(), bam.read()]

    async def write(path, text):
        await asyncio.sleep(0)
        with open(path, "w") as file:
            file.write(text[-5:])
        return "it's written"

    b = hb.Batch(backend=backend)
    greet = b.new_bash_job()
    greet.command(f"echo hello > {greet.ofile}")
    first, second = b.new_python_job(), b.new_python_job(name="combine")
    one, two = first.call(look_up, 1), first.call(look_up, at=2)
    named = {"file": greet.ofile, "pair": (0, two)}
    both = second.call(combine, [one, two], named, b.read_input_group(bam="reads/a.bam"))
    said = second.call(write, second.ofile, "how it ends")
    last = b.new_bash_job()
    texts = f"{both.as_json()} {said.as_str()} {said.as_repr()} {second.ofile}"
    last.command(f"cat {texts} > {last.ofile}")
    b.write_output(last.ofile, f"{out}/python.txt")
    b.write_output(one, f"{out}/one.pickle")
    b.run()


def failures_and_a_second_run(backend, out):
    def noting(name, *earlier):
        job = b.new_job(name).depends_on(*earlier)
        return job.command(f"echo {name} >> {abspath(out)}/order.txt")

    b = hb.Batch(backend=backend)
    good = noting("good")
    bad = noting("bad", good).command("exit 3")
    tidy = noting("tidy", noting("never", bad)).always_run()
    noting("after-tidy", tidy)
    try:
        b.run()
    except subprocess.CalledProcessError as error:
        with open(f"{out}/code.txt", "w") as file:
            print(error.returncode, file=file)

    b = hb.Batch(backend=backend)
    once = noting("once")
    b.run()
    noting("later", once)
    b.run()


for folder, backend in ("hail", hb.LocalBackend(sys.argv[1])), ("ours", surefoot.hail.Backend()):
    os.mkdir(folder)
    for script in bash_jobs, python_jobs, failures_and_a_second_run:
        script(backend, folder)

"""Readers of what users write. Each takes bytes, and may write to the working directory."""

import io
import zipfile
from datetime import datetime
from itertools import islice
from pathlib import Path

import openpyxl

from surefoot.bridges.opencue.converting import convert
from surefoot.client.planning.planner import plan
from surefoot.protocol import codec
from surefoot.protocol.addresses import parse_address
from surefoot.spec import cron, units
from surefoot.spec.commands import CommandTemplate, resource_values
from surefoot.spec.config import load_config
from surefoot.spec.located_tree import Place, Problems, from_python
from surefoot.spec.placeholders import PlaceholderParser
from surefoot.spec.pool_file import read_pool
from surefoot.spec.ranges import Frames
from surefoot.spec.sheets.reader import read_sheet
from surefoot.spec.text import from_bytes
from surefoot.spec.workflow.reader import read_workflow
from surefoot.spec.yaml_file import load_yaml


def _file(name, data):
    Path(name).write_bytes(data)
    return name


def ranges(data):
    frames = Frames(from_bytes(data), chunk=1 + len(data) % 3)
    for at in (0, frames.count // 2, frames.count - 1):
        assert frames[at] and all(frames.index(number) == at for number in frames[at])


def templates(data):
    text, lists = from_bytes(data), {"inputs": ["a b", "c"], "outputs": ["o"]}
    named = {"i": "7", "path": "d/$(x) 'y'.txt", **resource_values(1000, 0)}
    run = tuple(text[1:].split(" ")) if text.startswith("@") else text
    command = CommandTemplate(run, PlaceholderParser(("i", "path"), (), tuple(lists)), {})
    invocation = command.invocation(named, lists)
    assert not invocation.is_script or "$(x)" in text or "$(x)" not in invocation.argv[0]
    command.shown(named, lists), command.identity(named, lists)


def _sheet(name, data):
    sheet = read_sheet(_file(name, data), ("sample",))
    assert sheet.rows and all(len(row) == len(sheet.columns) for row in sheet.rows)
    step = {"each": {"sheet": name}, "outputs": ["o/{sample}"], "run": "echo {sample}"}
    _plan(from_python({"steps": {"a": step}}, Place()), Problems())


def csv_sheets(data):
    _sheet("s.csv", data)


def headerless_sheets(data):
    each = {"sheet": _file("s.txt", data), "header": "none"}
    if len(data) % 2:
        each["delimiter"] = "space"
    _plan(from_python({"steps": {"a": {"each": each, "run": "echo {1}"}}}, Place()), Problems())


def json_sheets(data):
    _sheet("s.json", data)


def _workbook():
    book, packed = openpyxl.Workbook(), io.BytesIO()
    for row in (("sample", "depth", "ok"), ("a", 1.5, True), ("007", datetime(2020, 1, 2), None)):
        book.active.append(row)
    book.save(packed)
    with zipfile.ZipFile(packed) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


_WORKBOOK, _CELLS = _workbook(), "xl/worksheets/sheet1.xml"


def workbooks(data):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in (_WORKBOOK | {_CELLS: data}).items():
            archive.writestr(name, content)
    _sheet("s.xlsx", packed.getvalue())


def _plan(document, problems):
    _file("samples.csv", b"sample,reads\na,a.fq\nb,b.fq\n")
    workflow = read_workflow(document, str(Path.cwd()), "w", {}, {}, problems)
    for planned in plan(workflow, (), problems)[0]:
        assert codec.decode(codec.encode(planned.spec), type(planned.spec)) == planned.spec


def workflows(data):
    _plan(load_yaml(_file("w.yaml", data), problems := Problems()), problems)


def opencue_jobs(data):
    _plan(convert(_file("job.xml", data))[1], Problems())


def pool_files(data):
    pool, *_ = read_pool(_file("pool.yaml", data))
    assert codec.decode(codec.encode(pool), type(pool)) == pool


def configs(data):
    load_config(_file("config.yaml", data))


def amounts(data):
    kind, text = data[:1], from_bytes(data[1:])
    parsers = {b"b": units.parse_bytes, b"s": units.parse_seconds, b"c": units.parse_millicpus}
    assert 0 <= parsers.get(kind, units.parse_integer)(text) < 2**63


def addresses(data):
    parse_address(from_bytes(data))


def schedules(data):
    times = list(islice(cron.times(from_bytes(data), "Europe/Oslo", 1.7e9), 3))
    assert times == sorted(set(times))


_FLOWS = [
    b"""name: variants
params:
  reference: {type: string, default: ref.fa, choices: [ref.fa, b]}
  depth: {type: int, default: 3, min: 1, max: 9}
defaults: {retries: 1, memory: 2G, env: {A: "{depth}"}}
groups: {tumor: {max_failures: 3, max_parallel: 8, priority: 1}}
publish: {to: out, mode: link}
steps:
  index: {outputs: [idx/], run: "bwa index {reference}", timeout: 1h30m, checkpoint: c}
  tumor.align:
    each: {sheet: samples.csv, by: [sample], header: 1, delimiter: ",", encoding: utf-8}
    inputs: [idx/]
    outputs: ["bam/{sample}.bam", {path: "log/{sample}", optional: true}]
    run: bwa mem -t {cpus} > {outputs}
  merge: {inputs: {bams: "bam/*.bam"}, outputs: [all.bam], run: [merge, "{inputs.bams}"]}
""",
    b"""steps:
  a: {each: {range: 1-20x2, chunk: 3}, run: "echo {first} {last}", after_previous: [a]}
  b: {each: {range: 1-20}, after_each: [a], run: "echo {i:04}", retries: 1, labels: {a: b}}
  c: &c {each: {values: {x: [1, 2], y: [a, b]}, zip: true}, outputs: ["d/{x}/"], run: x}
  d: {each: {glob: "d/1/*.txt"}, inputs: ["{path}"], run: "wc {path.stem}", image: "debian:12"}
  e: {after_any: [a, b], always: true, run: x, setup: module load y, secrets: [KEY]}
""",
]
_POOL = b"""name: hpc
engine: slurm
node: {cpus: 32, memory: 120G, lifetime: 12h, labels: {arch: x86}}
scale: {min: 0, max: 50, idle: 2m}
start:
  - {name: tools, run: prepare.sh, timeout: 5m, retries: 2, logs: [/var/log/prepare.log]}
images: [debian:12]
check: {run: nvidia-smi, every: 5m}
shared: [/home, /ref]
price: {node_hour: 1.20}
slurm: {partition: main, account: lab}
"""
_CUE = b"""<spec><show>demo</show><shot>s</shot><user>ada</user><job name="J"><priority>2</priority>
<maxretries>2</maxretries><env><key name="A">b</key></env><layers>
<layer name="a" type="Render"><cmd>r #IFRAME#</cmd><range>1-9</range><chunk>2</chunk>
<cores>1.5</cores><memory>1g</memory><tags>x | y</tags><timeout>5</timeout></layer>
<layer name="b" type="Render"><cmd>s #ZFRAME#</cmd><range>1-9</range></layer></layers></job>
<depends><depend type="FRAME_BY_FRAME"><depjob>J</depjob><deplayer>b</deplayer><onjob>J</onjob>
<onlayer>a</onlayer></depend></depends></spec>"""
SEEDS = {
    ranges: [b"1-10x2,15,20-12", b"001-100y3,5-50:4", b"-5--1,1-1000000x7"],
    templates: [
        b"echo {i:04} '{path}' \"a {path.stem} $(cat {inputs})\" `ls` > {outputs} # {i}",
        b"cat <<E\n{path} ${A:-{i}} $(( {i} + 1 ))\nE\ncase {i} in 1) awk '{{print}}';; esac",
        b"@cp {inputs:each=-i} {path.parent}/{i:03}.x {outputs}",
    ],
    csv_sheets: [
        b'sample,reads\r\na,"x ""y"", z"\r\n007,b\r\n',
        b"Run 7\n\nSample\tDepth\na\t1\n",
        b"## note\n#sample;n;note\ncaf\xe9 ;1\n#off;2;x\nb;3;late\n",
        b"[Header],\nVersion,2\n,\n[Data],\nSample,Well\na,A1\n[Cloud],\nKey,x\n",
    ],
    headerless_sheets: [b'# note\na\t"x y"\nb\t2\n', b"[Run]\nby ada\n[Data]\na,1\nb,2\n"],
    json_sheets: [
        b'[{"sample": "a", "n": 1.10}, {"sample": "b", "n": null}]',
        b'# note\n{"sample": "a", "tags": [1]}\n{"Sample": "b", "n": 2}\n',
    ],
    workbooks: [_WORKBOOK[_CELLS]],
    workflows: _FLOWS,
    opencue_jobs: [_CUE],
    pool_files: [_POOL],
    configs: [b"local: {cpus: 2, memory: 4G, gpus: 0}\nlisten: 127.0.0.1:7420\nidle_exit: 5m\n"],
    amounts: [b"b1.5G", b"s1h30m", b"s2.5", b"c0.25", b"i12"],
    addresses: [b"12/tumor.align/7", b"last/main"],
    schedules: [b"*/5 2-3 * * MON", b"30 2 L 3 *"],
}

"""The commands that change which jobs start first."""

import pytest

from tests.support.visitor import Visitor

SHOT = """
steps:
  render:
    each: {range: 1-3}
    run: echo > r/{i}
    outputs: ["r/{i}"]
  comp:
    each: {range: 1-3}
    run: cp r/{i} c/{i}
    inputs: ["r/{i}"]
    outputs: ["c/{i}"]
"""


@pytest.mark.slow
def test_frames_are_pulled_forward_and_a_projects_order_and_gpu_quotas_are_shown(sf):
    sf.configure("cpus: 1")
    quotas = ("--pool", "local", "--ceiling-gpus", 2, "--guarantee-gpus", 1)
    sf("project", "create", "film", "--order", "priority", *quotas)
    refused = sf("project", "set", "film", "--pool", "local", "--guarantee-gpus", 3, code=2)
    assert "the guarantee (3 GPUs) is above the ceiling (2 GPUs)" in refused.err
    listed = sf("project", "set", "film", "--pool", "local", "--ceiling", 8).out
    page = Visitor(sf.json("ui")["url"]).ask("/ui/projects").text
    for shown in (listed, page):
        assert "ceiling 8, guarantee 1 GPU, ceiling 2 GPUs" in shown
        assert "priority" in shown

    sf.write("shot.yaml", SHOT)
    sf.detach("--paused", "--project", "film", "shot.yaml")
    assert "put 1 job at the front" in sf("set", "1/comp", "--where", "i=3", "--first").out
    assert "because of set --first" in sf("why", "1/render/3").out
    sf("resume", 1)
    sf("wait", 1)
    started = [
        each["address"] for each in sf.json_lines("history", 1) if each["event"] == "started"
    ]
    assert started[0] == "1/render/3"
    assert started.index("1/comp/3") < started.index("1/comp/1")

"""Tables and progress bars, in a real kernel and on stderr."""

import os

import pytest

CELLS = [
    """
import surefoot
batch = surefoot.Batch("<i>sweep</i>")
for seed in range(30):
    job = batch.job("simulate")
    job.run(f"echo '<script>$x {seed}$</script>' > {job.file('out')}")
batch.job("check").run(f"cat {job.file('out')}; exit 3")
batch
""",
    "batch.plan()",
    "handle = batch.submit()\nhandle.wait();",
    "handle",
    "handle.wait(progress=False);",
]


@pytest.mark.slow
@pytest.mark.one_ledger
def test_a_notebook_shows_tables_and_one_progress_bar(sf, batch, tmp_path):
    import nbclient
    import nbformat
    from jupyter_client import AsyncKernelManager

    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, CELLS)])
    kernel = AsyncKernelManager(transport="ipc", ip=str(tmp_path / "kernel"))
    environment = os.environ | {"IPYTHONDIR": str(tmp_path / "ipython")}
    nbclient.NotebookClient(notebook, km=kernel).execute(env=environment, cleanup_kc=True)
    built, plan, (bar,), status, quiet = (
        [output.data["text/html"] for output in cell.outputs] for cell in notebook.cells
    )
    assert "&lt;i&gt;sweep" in built[0] and "31 jobs" in built[0]
    assert "31 would run" in plan[0] and "and 11 more" in plan[0]
    assert '<progress value="31" max="31"' in bar and "1 failed" in bar
    assert "1/check/1" in status[0] and quiet == []
    page = "".join((*built, *plan, bar, *status))
    assert "<script>" not in page and "<i>" not in page


def test_a_script_prints_progress_only_when_asked(batch, capfd):
    batch.job("a").run("true")
    handle = batch.submit()
    handle.wait()
    assert capfd.readouterr() == ("", "")
    handle.wait(progress=True)
    assert capfd.readouterr() == ("", f"[{'#' * 20}] batch 1 succeeded: 1/1\n")

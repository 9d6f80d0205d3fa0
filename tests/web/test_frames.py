"""The contact sheet: which frames it shows, their thumbnails, and redoing a selection."""

import io
import json
import re
from types import SimpleNamespace

import pytest
from PIL import Image
from playwright.sync_api import expect

from surefoot.errors import BadInput
from surefoot.server.frames.make_thumbnail import write_thumbnail
from surefoot.server.frames.sized_cache import SizedCache
from surefoot.server.frames.step_images import frames_in_names
from surefoot.server.frames.thumbnails import thumbnail_of
from surefoot.spec.ranges import Frames
from surefoot.web.dashboard.pages.frames import short_names
from tests.support.browser import serious_problems
from tests.support.harness import NOTE, gate, until
from tests.support.pictures import grey_tiff, png
from tests.support.visitor import Visitor

SHOT = f"""
    steps:
      render:
        each: {{range: 1-70, chunk: 10}}
        outputs: ["f/{{i:03d}}.png"]
        run: |
          {NOTE}
          [ {{first}} != 21 ] || exit 1
          [ {{first}} != 61 ] || {gate()}
          for f in {{outputs}}; do cp $WORK/picture $f; done
      notes: {{run: "true"}}
"""
LAYOUTS = """
    steps:
      staggered:
        each: {range: "1-5:4"}
        outputs: ["s/{i}.png", "s/{i}.exr", "s/{i}.txt"]
        run: echo text | tee {outputs}
      folders:
        each: {range: 8-11, chunk: 3}
        outputs: ["d/{first}/"]
        run: for n in $(seq {first} {last} | grep -v 9); do touch d/{first}/v2_$n.png; done
      strips:
        each: {range: 1-4, chunk: 2}
        outputs: ["strip{first}.png"]
        run: touch {outputs}
      cameras:
        each: {values: {camera: [left, right]}, range: 1-2, chunk: 2}
        outputs: ["c/{camera}{i}.png"]
        run: touch {outputs}
      film: {outputs: [all/], run: "touch all/10.png all/9.png all/log"}
      found:
        each: {glob: "all/*.png"}
        outputs: ["small/{path.name}"]
        run: touch {outputs}
      text: {outputs: [t/], run: "touch t/a.txt"}
"""


@pytest.mark.parametrize("text", ["1-20:8", "20-1y3", "1-40y4,-5--1", "30-40x5,9,1-3,50-44x2"])
@pytest.mark.parametrize("chunk", [1, 2])
def test_a_ranges_numbers_can_be_walked_in_order_from_anywhere(text, chunk):
    frames = Frames(text, chunk)
    numbers = sorted(frames[index][0] for index in range(frames.count))
    for start in range(-7, 53):
        assert [*frames.sorted_from(start, 1, chunk)] == [n for n in numbers if n >= start]
        assert [*frames.sorted_from(start, -1, chunk)] == [n for n in numbers if n <= start][::-1]


def test_the_middle_of_a_huge_range_is_found_without_walking_to_it():
    assert next(Frames("1-900000000000y3").sorted_from(600000000001, 1)) == 600000000002


def test_a_full_cache_drops_what_was_used_longest_ago():
    cache = SizedCache(5, len)
    cache.put("a", "xx")
    cache.put("b", "xx")
    cache.get("a")
    cache.put("c", "xxx")
    assert [cache.get(key) for key in "abc"] == ["xx", None, "xxx"]


@pytest.mark.parametrize(
    ("names", "frames"),
    [
        ("s.1.v003.png s.2.v003.png s.4.v003.png", [1, 2, 4]),
        ("v2_1.jp2 v2_3.jp2", [1, 3]),
        ("f1_pass1.png f1_pass2.png f2_pass1.png f3_pass1.png", [1, 1, 2, 3]),
        ("take2_0004.png", [4]),
        ("1/a.png 2/a.png", None),
        ("s.1.png s.9.png", None),
    ],
)
def test_a_frame_is_told_from_the_other_numbers_in_a_name(names, frames):
    assert frames_in_names(names.split(), range(1, 5)) == frames


def test_images_with_one_file_name_are_told_apart_by_their_paths():
    frames = [SimpleNamespace(path=path) for path in ("key/1.png", "fill/1.png", "key/2.png")]
    assert [*short_names(frames).values()] == ["key/1.png", "fill/1.png", "2.png"]


def _thumbnail(data):
    write_thumbnail(io.BytesIO(data), written := io.BytesIO(), 40)
    return Image.open(written)


def test_a_thumbnail_is_small_and_a_16_bit_image_is_not_clipped_to_white():
    assert _thumbnail(png(160, 80)).size == (40, 20)
    grey = _thumbnail(grey_tiff([1000] * 10 + [2000] * 10 + [3000] * 10)).convert("L")
    assert [grey.getpixel((x, 0)) for x in (5, 15, 25)] == pytest.approx([0, 127, 255], abs=8)


def test_a_thumbnail_shows_a_checkerboard_only_where_the_image_is_transparent():
    matte = Image.new("RGBA", (40, 20))
    matte.paste((0, 0, 0, 255), (0, 0, 16, 20))
    matte.save(saved := io.BytesIO(), "PNG")
    shown = _thumbnail(saved.getvalue()).convert("L")
    darkest, brightest = shown.crop((24, 0, 40, 20)).getextrema()
    assert shown.getpixel((4, 10)) < 10 and 80 < darkest < brightest - 20


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (png(9000, 9000, rows=1), "more than 80 million pixels"),
        (png(90, 90)[:60], "damaged or incomplete"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not in an image format"),
    ],
    ids=["too many pixels", "cut short", "PostScript"],
)
def test_an_image_that_cannot_be_read_safely_is_refused_with_the_reason(tmp_path, data, reason):
    (tmp_path / "image").write_bytes(data)
    with (tmp_path / "image").open("rb") as file, pytest.raises(BadInput, match=reason):
        thumbnail_of(file, 40)


@pytest.mark.slow
def test_frames_are_in_order_however_the_jobs_divide_them(sf):
    sf.flow(LAYOUTS)

    def page(step, **query):
        return sf.client.connection.get(f"/v1/frames/1/{step}", dict, None, **query)

    def walked(step):
        """Read two frames at a time, so that pages begin in the middle of a job."""
        found, place = [], {}
        while True:
            reply = page(step, limit=2, **place)
            found += [(each["number"], each["path"] or each["problem"]) for each in reply["frames"]]
            if not reply["next"]:
                return found
            place = {"at": reply["next"]["number"], "image": reply["next"]["image"]}

    steps = sf.client.get("image-steps", "1", list, None)
    assert {each["address"][2:]: walked(each["address"][2:]) for each in steps} == {
        "staggered": [(n, f"s/{n}.{kind}") for n in range(1, 6) for kind in ("png", "exr")],
        "folders": [
            (8, "d/8/v2_8.png"),
            (9, "not_made"),
            (10, "d/8/v2_10.png"),
            (11, "d/11/v2_11.png"),
        ],
        "strips": [(1, "strip1.png"), (3, "strip3.png")],
        "cameras": [
            (1, "c/left1.png"),
            (1, "c/left2.png"),
            (2, "c/right1.png"),
            (2, "c/right2.png"),
        ],
        "film": [(1, "all/9.png"), (1, "all/10.png")],
        "found": [(1, "small/10.png"), (2, "small/9.png")],
    }
    last = page("staggered", limit=3, backwards=True)
    assert [each["path"] for each in last["frames"]] == ["s/4.exr", "s/5.png", "s/5.exr"]
    assert (last["previous"]["path"], last["next"]) == ("s/4.png", None)
    assert page("strips", at=2)["frames"][0]["path"] == "strip1.png"
    assert page("strips", at=99)["is_elsewhere"]

    visitor = Visitor(sf.json("ui")["url"])
    assert "/ui/frames/1" in visitor.ask("/ui/b/1").text
    assert "/ui/frames/1" not in visitor.ask("/ui/b/1/text").text
    assert "?name=10.png" in visitor.ask("/ui/frame/1/film?nth=2").text
    assert "No step here" in visitor.ask("/ui/frames/1/text").text
    assert "/ui/frames/1/strips" in visitor.ask("/ui/frames/1").text
    cameras = visitor.ask("/ui/frames/1/cameras").text
    assert "Job 2 camera=right i=1" in cameras and "empty file" in cameras
    sheet = visitor.ask("/ui/frames/1/staggered").text
    assert "No preview of EXR" in sheet and "?name=1.exr" in sheet
    empty = visitor.ask(re.search(r'/ui/thumbnail/[^"]+', sheet)[0])
    assert "No preview" in empty.text and empty.getheader("Cache-Control") == "no-store"


@pytest.mark.slow
@pytest.mark.one_ledger
def test_a_viewer_gets_thumbnails_from_a_bucket_but_no_redo_and_a_stranger_nothing(
    sf, cluster, minio
):
    cluster.serve("--store", f"s3://{minio.new_bucket()}", env=minio.keys, local="cpus: 1")
    sf("project", "create", "lab")
    sf("project", "add", "lab", "vi", "--role", "viewer")
    (sf.work / "picture").write_bytes(png(1600, 900))
    sf("run", "--project", "lab", "--output", "a.png", "--shell", "cp $WORK/picture a.png")
    viewer, stranger = (cluster.token("user", "--user", name) for name in ("vi", "eve"))
    page = json.loads(cluster.ask("GET", "/v1/frames/1", viewer)[1])
    path = f"/v1/thumbnails/{page['frames'][0]['file'][1]}"
    assert Image.open(io.BytesIO(cluster.ask("GET", path, viewer)[1])).size == (400, 225)
    assert cluster.ask("GET", path, stranger)[0] == 404
    listed = json.loads(cluster.ask("GET", "/v1/redo-preview/1", viewer)[1])["batch"]
    visitor = Visitor(cluster.user(name="vi").json("ui")["url"])
    assert "Redo" not in visitor.ask("/ui/frames/1").text
    assert "cannot redo" in visitor.ask("/ui/redo/1").text
    assert visitor.ask("/ui/redo/1", {"jobs": json.dumps(listed)}).status == 403


@pytest.mark.slow
@pytest.mark.one_ledger
def test_a_colleague_reviews_frames_across_pages_and_redoes_a_selection(sf, browser):
    (sf.work / "picture").write_bytes(png(64, 36))
    sf.flow(SHOT, "--detach")
    sf.until_counts("1/render", succeeded=5, failed=1, running=1)
    page = browser.signed_in(sf, 1)
    page.get_by_role("link", name="Frames").click()
    page.wait_for_url("**/ui/frames/1/render")
    selected = page.get_by_label("Selected frames")

    def box(number):
        return page.get_by_label(f"Frame {number}", exact=True)

    def width_of(number):
        return page.locator(f"#frame-{number}-0 img").evaluate("image => image.naturalWidth")

    expect(page.locator("#sheet li")).to_have_count(60)
    expect(page.locator("#frame-25-0")).to_contain_text("failed")
    until(lambda: width_of(1) == 64)
    box(2).check()
    box(5).click(modifiers=["Shift"])
    box(3).uncheck()
    expect(selected).to_have_value("2,4-5")
    assert serious_problems(page) == []

    page.keyboard.press("ArrowRight")
    page.wait_for_url(re.compile("at=61"))
    expect(page.locator("#frame-65-0")).to_contain_text("running")
    selected.fill(selected.input_value() + ",65")
    sf.touch()
    expect(box(65)).to_be_checked()

    page.get_by_role("link", name="Enlarge f/061.png").click()
    page.wait_for_url("**/ui/frame/**")
    page.keyboard.press("ArrowLeft")
    page.wait_for_url(re.compile("at=60"))
    page.keyboard.press("x")
    expect(selected).to_have_value("2,4-5,60,65")
    page.get_by_label("Go to frame").fill("1")
    page.keyboard.press("Enter")
    page.wait_for_url(re.compile("at=1&"))
    page.keyboard.press("ArrowRight")
    page.wait_for_url(re.compile("at=2&"))
    page.keyboard.press("Escape")
    expect(page.locator("#sheet li").first).to_contain_text("Frame 1")
    expect(box(60)).to_be_checked()

    sf.ran()
    (sf.work / "picture").write_bytes(png(48, 36))
    page.get_by_role("button", name="Redo selected").click()
    expect(page.locator("main")).to_contain_text("3 whole chunks run again: frames 1-10, 51-70.")
    page.get_by_label("Selected").fill("2 60 65")
    page.get_by_role("button", name="Redo 3 jobs").click()
    expect(page.locator("#notice")).to_contain_text("Nothing was redone")
    page.get_by_role("button", name="Redo 3 jobs").click()
    expect(page.locator("#notice")).to_contain_text("Queued 3 jobs")
    expect(selected).to_have_value("")
    until(lambda: width_of(1) == 48)
    sf("wait", 1, code=1)
    assert sorted(sf.ran()) == ["render/1", "render/51", "render/61"]
    assert until(lambda: width_of(11)) == 64

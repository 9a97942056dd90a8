"""The page, in a real browser."""

import shutil
from pathlib import Path

import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="needs playwright to drive chromium")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def show(browser, explain):
    """Runs the command and opens its page, which must raise no error and ask for no other file."""
    page, errors = browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or errors.append(request.url))

    def run(*flags, **more):
        data = explain(*flags, **more)
        page.goto(Path("explain.html").resolve().as_uri())
        return page, data

    yield run
    page.close()
    assert not errors


def cells(page, selector):
    return [row.split("\t") for row in page.locator(f"{selector} tbody tr").all_inner_texts()]


def test_each_head_marks_its_slots_by_role(show):
    page, data = show("-ignore_thresh", 0.1, "-truth_thresh", 0.3)
    for at, head in enumerate(data["heads"]):
        page.locator("#heads button").nth(at).click()
        for role in "responsible", "promoted", "ignored":
            count = sum(slot["role"] == role for slot in head["slots"])
            assert page.locator(f"#grid .mark.{role}").count() == count
            assert f"{count} {role}" in page.inner_text("#legend")


def test_a_click_or_a_key_chooses_a_slot_and_shows_its_entries(show):
    page, data = show()
    side = page.locator("#grid svg").bounding_box()["width"]
    page.locator("#grid svg").click(position={"x": 3.5 / 4 * side, "y": 0.5 / 4 * side})
    page.keyboard.press("ArrowDown")
    page.locator("#slot button").nth(1).click()
    location = (1 * 4 + 1) * 4 + 3
    slot = data["heads"][0]["slots"][location]
    assert page.inner_text("#slot h3") == f"Row 1, column 3, location {location}: background"
    entry, name, index, output, target, weight, delta = cells(page, "#slot")[4]
    assert (entry, name, index, target, weight) == (
        "4",
        "objectness",
        str((8 + 4) * 16 + 1 * 4 + 3),
        "0",
        "1.0000",
    )
    assert [float(output), float(delta)] == pytest.approx([slot["output"][4], slot["delta"][4]], abs=1e-4)


def test_a_truth_leads_to_its_slot_and_the_costs_add_up(show):
    page, data = show()
    assert "lost to truth 1" in cells(page, "#truths")[0][-1]
    assert "truth 0 (cat), which lost the box" in page.inner_text("#slot")
    page.locator("#truths button").nth(2).click()
    assert "Chosen by truth 2 (mouse)" in page.inner_text("#slot")
    *parts, total = cells(page, "#costs")
    assert [part[0] for part in parts] == ["xy", "wh", "object", "no-object", "class"]
    assert sum(float(part[1]) for part in parts) == pytest.approx(float(total[1]), abs=1e-3)
    assert total[1] == f"{data['heads'][0]['cost']:.4f}"


@pytest.mark.parametrize("loss", ["yolov3", "yolov5"])
def test_the_two_assignments_stand_side_by_side(show, loss):
    Path("net.cfg").write_text(Path("net.cfg").read_text().replace("[yolo]", f"[yolo]\nloss={loss}"))
    page, _ = show()
    page.select_option("#compared", "2")
    marks = [figure.locator(".mark").count() for figure in page.locator("#comparison figure").all()]
    assert marks == [0, 1 * 3, 1, 2 * 3]  # YOLOv3 and YOLOv5 at head 0, then at head 1


def test_an_image_without_boxes_has_a_page_too(show):
    Path("one.txt").write_text("")
    page, _ = show()
    assert page.inner_text("#truths") == "The image has no boxes."


def test_class_and_file_names_stay_text(show):
    names = ["</script><b>cat", "<!--<script>$js", "<img src=x> & 猫"]
    Path("job.names").write_text("\n".join(names), encoding="utf-8")
    for suffix in ".png", ".txt":
        Path(f"one{suffix}").rename(f"<i>&amp;{suffix}")
    page, _ = show(image="<i>&amp;.png")
    assert [row[1] for row in cells(page, "#truths")] == names
    assert page.locator("#about dd").first.inner_text() == "<i>&amp;.png"
    assert page.locator("b, i, img").count() == 0


def test_yolov1_has_boxes_in_place_of_anchors(show):
    head = "[connected]\noutput=52\n[detection]\nclasses=3\nside=2\nnum=2\nsqrt=1\n"
    Path("net.cfg").write_text(Path("net.cfg").read_text().split("[yolo]")[0] + head)
    page, _ = show()
    assert page.locator("#grid .mark.responsible").count() == 2
    assert "anchor" not in page.inner_text("body")
    assert "not learnt" in cells(page, "#truths")[1][-1]

"""`detector map -report` and `-json`, with the page in a real browser."""

import json
import re
import shutil
from pathlib import Path

import pytest
from jobs import CFG, DATA

from pydarknet.formats.data import read_data
from pydarknet.study.report.page import MATRIX_CLASSES, _matrix

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


@pytest.fixture
def measure(cli, weights):
    return lambda *flags: cli("detector", "map", DATA, CFG, weights, "-device", "reference", *flags)


def test_the_json_agrees_with_the_printed_counts(measure):
    out = measure("-json", "new/r.json", "-thresh", 0.05, "-iou_thresh", 0.1).out
    report = json.loads(Path("new/r.json").read_text())
    tp, fp, fn = map(int, re.search(r"TP = (\d+), FP = (\d+), FN = (\d+)", out).groups())
    assert tp and fp and f"= {report['map']:f}," in out
    for groups in [report], report["classes"], report["sizes"]:
        assert sum(group["correct"] for group in groups) == tp
        assert sum(sum(group["false_positives"].values()) for group in groups) == fp
        assert sum(sum(group["missed"].values()) for group in groups) == fn
    assert sum(n for labelled, _, n in report["confusion"] if labelled is not None) == tp + fn
    assert sum(n for _, detected, n in report["confusion"] if detected is not None) == tp + fp


@pytest.mark.parametrize("flag", ["-report", "-json"])
def test_only_an_earlier_report_is_replaced(measure, flag):
    assert measure(flag, "out").status == measure(flag, "out").status == 0
    Path("out").write_text("mine")
    assert (measure(flag, "out").status, Path("out").read_text()) == (1, "mine")


def test_the_matrix_of_many_classes_keeps_the_most_confused():
    matrix = _matrix([[n, n, 1] for n in range(1000)] + [[998, 999, 5], [None, 500, 2]])
    assert len(matrix["axis"]) == MATRIX_CLASSES + 2
    assert matrix["axis"][-5:] == [500, 998, 999, "others", None]
    assert (matrix["counts"][-4][-3], sum(map(sum, matrix["counts"]))) == (5, 1007)


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")
def test_the_page_shows_the_data_with_names_as_text(measure):
    playwright = pytest.importorskip("playwright.sync_api", reason="needs playwright to drive chromium")
    names = ["</script><b>cat", "<!--<script>$js", "<img src=x> & 猫"]
    read_data(DATA).names_file.write_text("\n".join(names), encoding="utf-8")
    measure("-report", "r.html", "-json", "r.json", "-thresh", 0.05, "-iou_thresh", 0.1)
    measure("-report", "empty.html", "-thresh", 1)
    report, errors = json.loads(Path("r.json").read_text()), []
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=CHROMIUM).new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: errors.append(message.text))
        page.on("request", lambda request: request.is_navigation_request() or errors.append(request.url))
        page.goto(Path("r.html").resolve().as_uri())
        assert sorted(page.locator("#classes button").all_inner_texts()) == sorted(names)
        assert page.locator("b, img").count() == 0
        group = report["largest_group"]
        assert (
            re.match(rf"{group['count']} of .*“(.*)”", page.inner_text("#largest h2"))[1]
            == names[group["class"]]
        )
        assert page.locator("#worst_images svg").count() == 2 * len(report["worst_images"]) > 0
        page.click("#classes button[value='2']")
        assert names[2] in page.inner_text("#curve figcaption")
        page.goto(Path("empty.html").resolve().as_uri())
        assert page.inner_text("#false_positives h3") == "False positives: 0"
    assert not errors

import doctest
import re
from pathlib import Path

import numpy as np

PAGE = Path(__file__).parents[2] / "docs/yolo-loss.md"


def test_the_examples_of_the_lesson_print_what_it_says(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = re.sub(r"(?m)^```.*$", "", PAGE.read_text("utf-8"))
    examples = doctest.DocTestParser().get_doctest(text, {}, PAGE.name, str(PAGE), 0)
    with np.printoptions():
        failed, attempted = doctest.DocTestRunner(verbose=False).run(examples)
    assert attempted and not failed


def test_its_pictures_and_links_exist():
    links = re.findall(r"\]\((.+?)\)", PAGE.read_text("utf-8"))
    assert links and [link for link in links if not (PAGE.parent / link).exists()] == []

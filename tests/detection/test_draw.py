import numpy as np
import pytest

from pydarknet.detection.draw import class_colour, draw_detections
from pydarknet.detection.find import Detection


def drawn(name, box=(20, 40, 80, 90), channels=3):
    return draw_detections(np.zeros((100, 160, channels), np.uint8), [Detection(name, 1, 0.9, box)])


@pytest.mark.parametrize("channels", [1, 3])
def test_a_box_is_an_outline_in_its_classs_colour(channels):
    picture = drawn("dog", channels=channels)
    assert tuple(picture[60, 20]) == tuple(picture[90, 50]) == class_colour(1)
    assert not picture[60, 50].any()


def test_a_label_in_the_corner_stays_whole():
    def letters(picture):
        return np.count_nonzero(picture.any(axis=2) & (picture != class_colour(1)).any(axis=2))

    assert letters(drawn("bicycle", (150, 0, 160, 10))) == pytest.approx(letters(drawn("bicycle")), rel=0.1)


@pytest.mark.parametrize(("one", "other"), [("кот", "пёс"), ("γάτα", "ψάρι"), ("כלב", "סוס"), ("كلب", "جمل")])
def test_other_scripts_are_drawn_as_letters_not_as_equal_blanks(one, other):
    assert not np.array_equal(drawn(one), drawn(other))


def test_a_name_that_no_font_has_is_warned_of(caplog):
    drawn("\u0378")  # Unicode leaves this unassigned
    assert "no font on this machine" in caplog.text

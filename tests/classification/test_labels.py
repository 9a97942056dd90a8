from pathlib import Path

import pytest

from pydarknet.classification.labels import find_classes


def found(labels, paths):
    """Each path's labels, joined by |."""
    labels = labels.split()
    classes = find_classes([Path(path) for path in paths.split()], labels)
    return " ".join("|".join(labels[index] for index in sorted(each)) or "-" for each in classes)


@pytest.mark.parametrize(
    ("labels", "paths", "expected"),
    [
        ("cat bobcat", "cat/1.jpg bobcat/1.jpg", "cat bobcat"),
        ("cat bobcat", "1_cat.png 2_bobcat.png bobcats3.png cats.png", "cat bobcat bobcat cat"),
        ("dog hot_dog", "hot_dog_1.jpg dog_1.jpg", "hot_dog dog"),
        ("cat dog", "/home/catherine/cat_vs_dog/dog.1.jpg /home/catherine/cat_vs_dog/cat.1.jpg", "dog cat"),
        ("cat dog", "catalog/dog1.jpg more/cat1.jpg", "dog cat"),
        ("cat dog", "dog/with_a_cat.jpg cat/1.jpg", "dog cat"),
        ("cat dog", "a/cats/1.jpg b/dogs/1.jpg", "cat dog"),
        ("1 2 10", "1/2.png 2/10.png 10/1.png", "1 2 10"),
        ("c1 c10", "a_c1.png a_c10.png", "c1 c10"),
        ("train cat", "train/1_cat.png train/2_train.png", "cat train"),
        ("train cat", "train/cat/1.png train/train/1.png", "cat train"),
        ("g n", "1_g.png 2_n.png", "g n"),
        ("n01 n02", "val/ILSVRC_1.n02.JPEG val/ILSVRC_2.n01.JPEG", "n02 n01"),
        ("cat dog", "valid/cat/1.jpg valid/cat/2.jpg", "cat cat"),
    ],
)
def test_a_label_is_found_where_a_person_would_find_it(labels, paths, expected):
    assert found(labels, paths) == expected


def test_two_labels_of_equal_standing_are_both_given():
    assert found("cat dog", "cat_and_dog.jpg cat/dog/1.jpg dog/1.jpg") == "cat|dog cat|dog dog"


def test_the_shared_folder_does_not_label_an_image_of_an_unknown_class():
    assert found("cat dog", "cat/bird_1.jpg cat/dog_1.jpg cat/dog_2.jpg") == "- dog dog"

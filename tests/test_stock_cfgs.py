import subprocess
import sys
from pathlib import Path

import pytest

from pydarknet.formats.cfg import read_cfg
from pydarknet.formats.data import read_names

ROOT = Path(__file__).resolve().parents[1]
DEBIAN = Path("/usr/share/darknet")
FORK = ROOT.parent / "shared/data/fork-cfg"

needs_debian = pytest.mark.skipif(
    not DEBIAN.is_dir(), reason="needs the cfgs that come with Debian's libdarknet"
)


def network(path):
    def value(section, key):
        if key in ("activation", "policy", "iou_loss", "nms_kind"):
            return section.text(key)
        return section.numbers(key)

    return [
        (
            section.kind,
            {key: value(section, key) for key in section.options.keys() - {"batch", "subdivisions"}},
        )
        for section in read_cfg(path)
    ]


def test_the_committed_cfgs_are_what_the_script_writes(tmp_path):
    subprocess.run([sys.executable, ROOT / "tools/write_cfgs.py", tmp_path], check=True)
    written, committed = (
        {cfg.name: cfg.read_text() for cfg in at.glob("*.cfg")} for at in (tmp_path, ROOT / "cfg")
    )
    assert written == committed


@needs_debian
@pytest.mark.parametrize(
    "name",
    [
        "yolov3",
        "yolov3-tiny",
        "yolov3-spp",
        "yolov3-voc",
        "yolov2",
        "yolov2-tiny",
        "darknet",
        "darknet19",
        "darknet53",
    ],
)
def test_a_stock_cfg_is_debians_but_for_batch_and_subdivisions(name):
    assert network(ROOT / f"cfg/{name}.cfg") == network(DEBIAN / f"cfg/{name}.cfg")


@pytest.mark.skipif(not FORK.is_dir(), reason="needs the fork's cfgs in ../shared/data/fork-cfg")
@pytest.mark.parametrize("name", ["yolov4", "yolov4-tiny", "yolov7-tiny"])
def test_a_stock_cfg_is_the_forks_but_for_batch_and_subdivisions(name):
    assert network(ROOT / f"cfg/{name}.cfg") == network(FORK / f"{name}.cfg")


@pytest.mark.parametrize("path", sorted(ROOT.glob("cfg/*.cfg")), ids=lambda path: path.stem)
def test_a_stock_cfg_is_set_for_training(path):
    net = read_cfg(path)[0]
    usual = 128 if path.stem.startswith("darknet") else 64
    assert net.integer("batch") == (16 if path.stem == "yolo-quick" else usual)
    assert net.integer("subdivisions") in (1, 2, 4, 8, 16, 32)


@needs_debian
@pytest.mark.parametrize("name", ["coco.names", "voc.names"])
def test_class_names_are_debians(name):
    assert read_names(ROOT / "cfg" / name) == read_names(DEBIAN / "data" / name)

"""How much of the bare network's rate the commands keep, and what a COCO-sized data set costs to prepare.

    python tools/bench_workflow.py [prepare | rates]

All inputs are generated in a temporary folder, so they come from the page cache. A command's rate leaves
out its start-up, and the picture that `map` ends with.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir, redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np

import pydarknet
from pydarknet import cli
from pydarknet.detection.inputs import prepare
from pydarknet.formats.files import BUNDLE
from pydarknet.network.architecture import Architecture
from pydarknet.network.network import Network
from pydarknet.network.parameters import Parameters

CFG = BUNDLE / "yolov3-tiny.cfg"
SIZE = 640, 480
FRAMES, WARM_UP, ROUNDS = 100, 10, 3
OBJECTS = 10  # slots above 0.5 in the first image; panning brings more

IMAGES, BOXES = 120_000, 860_000
OUTLINE = 58  # numbers in each; this makes the file about as large as instances_train2017.json, 450 MB
LINKS = 50_000  # to one file; ext4 allows 65,000


def scene(random: np.random.Generator) -> np.ndarray:
    """Detail at every scale, so that its JPEG is as large as a photograph's."""
    octaves = (random.normal(0, 22, (side * 3, side * 4, 3)).astype(np.float32) for side in (1, 4, 16, 64))
    return (128 + sum(cv2.resize(octave, SIZE) for octave in octaves)).clip(0, 255).astype(np.uint8)


def write_weights(image: np.ndarray) -> None:
    """Random weights, with heads that find about as much as trained ones, so that there is drawing to do."""
    architecture = Architecture(CFG)
    parameters = Parameters(architecture)
    for layer in architecture.layers:
        parameters[layer.index].get("rolling_variance", np.empty(0))[:] = 1
    parameters.save("tiny.weights")
    net = pydarknet.load_network(CFG, "tiny.weights")
    fitted = prepare(image, net.settings, letterbox=True).input
    for head, result in zip(net.heads, net.loss(fitted, [np.empty((0, 5))], training=False), strict=True):
        values = parameters[head.index - 1]
        weights, biases = values["weights"].reshape(3, 85, -1), values["biases"].reshape(3, 85)
        logits = result.logits.reshape(3, 85, -1)[:, 4]
        gain = 3 / logits.std()
        weights[:, 4] *= gain
        biases[:, 4] = -gain * np.sort(logits, axis=None)[-OBJECTS // 2 - 1]
        weights[:, :4] = weights[:, 5:] = 0
        biases[:, 5:], biases[:, 5 + head.index] = -9, 9
    parameters.save("tiny.weights")


def write_inputs(image: np.ndarray) -> None:
    """The scene, panning."""
    folder = Path("images")
    folder.mkdir()
    video = cv2.VideoWriter("in.mp4", cv2.VideoWriter.fourcc(*"mp4v"), 25, SIZE)
    for number in range(FRAMES):
        frame = np.roll(image, 2 * number, axis=1)
        video.write(frame)
        cv2.imwrite(f"{folder}/{number}.jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, 90])
        (folder / f"{number}.txt").write_text("16 .5 .5 .2 .3\n" * 7)
    video.release()
    Path("valid.txt").write_text("".join(f"{path}\n" for path in folder.glob("*.jpg")))
    Path("bench.data").write_text(f"classes=80\nvalid=valid.txt\nnames={BUNDLE / 'coco.names'}\n")


def clocks() -> np.ndarray:
    """Seconds on the wall and on the processors."""
    return np.array([time.perf_counter(), time.process_time()])


def time_per_image(work: Callable[[], object]) -> np.ndarray:
    """From the start of one forward pass to the start of the next, once the first few are over."""
    starts, forward = [], Network.forward

    def noted(network: Network, images: np.ndarray) -> list[np.ndarray]:
        starts.append(clocks())
        return forward(network, images)

    with patch.object(Network, "forward", noted):
        work()
    assert len(starts) == FRAMES
    return (starts[-1] - starts[WARM_UP]) / (FRAMES - 1 - WARM_UP)


def run_here(command: str, out: io.StringIO) -> None:
    name, *rest = command.split()
    with redirect_stdout(out), redirect_stderr(io.StringIO()) as errors:
        status = cli.main(["detector", name, "bench.data", str(CFG), "tiny.weights", *rest])
    assert status == 0, errors.getvalue()


def rates() -> None:
    image = scene(np.random.default_rng(0))
    write_weights(image)
    write_inputs(image)
    net = pydarknet.load_network(CFG, "tiny.weights")
    fitted = prepare(image, net.settings, letterbox=True).input
    print(f"yolov3-tiny on {net.device}, images of {SIZE[0]} x {SIZE[1]}, the median of {ROUNDS} rounds")
    for command in "map", "test images", "demo in.mp4", "demo in.mp4 -out_filename out.mp4":
        rounds, out = [], io.StringIO()
        for _ in range(ROUNDS):
            alone = time_per_image(lambda: all(net.forward(fitted) for _ in range(FRAMES)))
            each = time_per_image(partial(run_here, command, out))
            rounds.append((1 / alone[0], 1 / each[0], *(alone / each)))
        network_rate, rate, share, cpu_share = np.median(rounds, axis=0)
        objects = out.getvalue().count("%") / ROUNDS / FRAMES
        found = "" if command == "map" else f", {objects:.0f} objects an image"
        print(
            f"  {command:36} {rate:5.1f} images/s, {share:4.0%} of the network's "
            f"{network_rate:.1f} ({cpu_share:.0%} by processor time{found})"
        )


def write_coco() -> None:
    random = np.random.default_rng(0)
    Path("train").mkdir()
    for number in range(IMAGES):
        path = Path(f"train/{number:012}.jpg")
        if number % LINKS:
            path.hardlink_to(f"train/{number - number % LINKS:012}.jpg")
        else:
            cv2.imwrite(str(path), scene(random))
    images = [{"id": n, "file_name": f"{n:012}.jpg", "width": 640, "height": 480} for n in range(IMAGES)]
    categories = [{"id": n, "name": f"thing {n}"} for n in range(1, 81)]
    outline = json.dumps(random.uniform(100, 480, OUTLINE).round(2).tolist(), separators=(",", ":"))
    boxes = np.hstack([random.uniform(0, 240, (BOXES, 2)), np.exp(random.uniform(1, 5.5, (BOXES, 2)))]).round(
        2
    )
    with Path("instances_train.json").open("w") as file:
        file.write(
            f'{{"images": {json.dumps(images)}, "categories": {json.dumps(categories)}, "annotations": ['
        )
        for n, box in enumerate(boxes.tolist()):
            file.write(
                f'{"," * (n > 0)}{{"segmentation": [{outline}], "area": 702.1, "iscrowd": 0, '
                f'"image_id": {n * 7919 % IMAGES}, "bbox": {box}, "category_id": {n % 80 + 1}, "id": {n}}}'
            )
        file.write("]}")


def run_apart(command: str, expected: str) -> None:
    environment = os.environ | {"PYTHONPATH": str(Path(pydarknet.__file__).parents[1])}
    started = time.perf_counter()
    words = [sys.executable, "-m", "pydarknet", *command.split()]
    with subprocess.Popen(
        words, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as child:
        out = child.stdout.read()
        usage = os.wait4(child.pid, 0)[2]
    assert expected in out, out
    print(
        f"  {command.split(' -')[0]:36} {time.perf_counter() - started:5.1f} s "
        f"({usage.ru_utime:.1f} user, {usage.ru_stime:.1f} system), {usage.ru_maxrss / 1e6:.2f} GB"
    )


def preparation() -> None:
    write_coco()
    print(f"{IMAGES:,} images, {BOXES:,} boxes, {Path('instances_train.json').stat().st_size / 1e6:.0f} MB")
    run_apart("convert coco instances_train.json", f"boxes: {BOXES:,}")
    run_apart(
        "detector calc_anchors coco.data -num_of_clusters 9 -width 416 -height 416", f"read {BOXES} boxes"
    )


def main() -> None:
    parts = {"prepare": preparation, "rates": rates}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", nargs="?", choices=parts, help="default: both")
    chosen = parser.parse_args().part
    for name in [chosen] if chosen else parts:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            parts[name]()


if __name__ == "__main__":
    main()

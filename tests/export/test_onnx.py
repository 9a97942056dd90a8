"""Exported models against the reference backend, in ONNX Runtime and in OpenCV."""

import json
from pathlib import Path

import classifiers
import cv2
import numpy as np
import pytest
import rare_nets
from nets import CLASSES, conv, head, net, residual_net, section, varied_net

from pydarknet.activations import Activation
from pydarknet.cli import main
from pydarknet.layers import KINDS, YOLO_LOSSES, read_shortcut, read_yolo
from pydarknet.layers.shortcut import Shortcut
from pydarknet.layers.weighted_shortcut import WeightedShortcut
from pydarknet.network.architecture import Architecture
from pydarknet.network.network import Network
from pydarknet.network.parameters import Parameters

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

from pydarknet.export.layers import EXPORTERS  # noqa: E402
from pydarknet.export.model import to_onnx  # noqa: E402

STEM = net(12, 8) + conv(8, 3)
REGION = conv(2 * (5 + CLASSES), activation="linear") + "[region]\nclasses=4\nnum=2\nanchors=1,2, 3,1.5\n"
NETS = {
    **classifiers.NETS,
    **rare_nets.NETS,
    "residual": residual_net(0),
    **{f"varied {seed}": varied_net(seed) for seed in range(3)},
    "scale_x_y": STEM + head((0, 2), scale_x_y=1.2),
    "new_coords": STEM + head((1, 4), new_coords=1, scale_x_y=2).replace("linear", "logistic"),
    "yolov5": STEM + head((0, 1, 2), loss="yolov5"),
    "yolov5-darknet": STEM + head((0, 1, 2), loss="yolov5-darknet", scale_x_y=2),
    "region": STEM + REGION,
    "reorg and softmax": STEM + section("reorg", stride=2) + REGION + "softmax=1\n",
    "route groups": STEM + conv(4) + section("route", layers="-1,-2", groups=2, group_id=1),
    "sam": STEM + conv(8, activation="logistic") + section("sam", from_=-2, activation="swish"),
    "scale_channels": STEM + section("avgpool") + conv(8) + section("scale_channels", from_=-3),
    "scale_wh": STEM + conv(1) + section("scale_channels", from_=-2, scale_wh=1),
    "dilation and strides": STEM + conv(5, 3, dilation=2) + conv(4, 3, stride_x=2, stride_y=1),
    "flat shortcuts": STEM + conv(3, 3, stride=4) + conv(5) + conv(6) + section("shortcut", from_="0,1,2")
    + section("upsample") + section("shortcut", from_=1),
}  # fmt: skip


def in_onnx_runtime(model, images):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"images": images})


def in_opencv(model, images):
    runtime = cv2.dnn.readNetFromONNX(np.frombuffer(model.SerializeToString(), np.uint8))
    runtime.setInput(images)
    return runtime.forward([output.name for output in model.graph.output])


@pytest.fixture(params=[in_onnx_runtime, in_opencv])
def runtime(request):
    if request.param is in_opencv and int(cv2.__version__.split(".")[0]) < 5:
        pytest.skip("needs OpenCV 5")
    return request.param


def parameters_of(text, folder):
    (folder / "net.cfg").write_text(text)
    (folder / "small.tree").write_text(rare_nets.TREE)
    parameters, random = Parameters(Architecture(folder / "net.cfg")), np.random.default_rng(0)
    for layer in parameters.architecture.layers:
        for name, values in parameters[layer.index].items():
            if name != "weights":
                values[:] = random.uniform(*(1, 2) if name == "rolling_variance" else (-1, 1), values.shape)
    return parameters


def ours(parameters, images):
    network = Network(parameters.architecture, parameters, device="reference")
    outputs = network.forward(images)
    if not network.heads:
        return outputs
    if network.heads[-1].task == "classifier":
        return [network.heads[-1].probabilities(outputs[-1].reshape(len(images), -1))]
    _, _, h, w = images.shape
    for each in network.heads:
        if getattr(each, "tree", None):  # the model scores every class, as a map of them all does
            each.class_map = np.arange(each.classes)
    decoded = [
        [head.decode(one, -np.inf, w, h) for one in output]
        for head, output in zip(network.heads, outputs, strict=True)
    ]
    return [np.concatenate([[one[part] for one in head] for head in decoded], axis=1) for part in (0, 1)]


def check(parameters, images, runtime):
    model = to_onnx(parameters)
    onnx.checker.check_model(model, full_check=True)
    for got, expected in zip(runtime(model, images), ours(parameters, images), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-5, strict=True)


def test_the_nets_below_use_every_kind_of_layer_and_head(tmp_path):
    used = {
        type(layer) for text in NETS.values() for layer in parameters_of(text, tmp_path).architecture.layers
    }
    assert used == {*KINDS.values(), *YOLO_LOSSES.values()} - {read_yolo, read_shortcut} | {
        Shortcut,
        WeightedShortcut,
    }
    assert used >= set(EXPORTERS)


@pytest.mark.parametrize("name", NETS)
def test_a_model_gives_our_outputs_for_any_batch(name, runtime, tmp_path):
    parameters = parameters_of(NETS[name], tmp_path)
    settings = parameters.architecture.settings
    images = np.random.default_rng(1).random(
        (3, settings.channels, settings.height, settings.width), np.float32
    )
    check(parameters, images, runtime)
    check(parameters, images[:1], runtime)


@pytest.mark.parametrize("kind", Activation, ids=lambda kind: kind.name)
def test_every_activation_is_exported(kind, runtime, tmp_path):
    text = net(20, 10, channels=1) + conv(1, batch_normalize=0, activation=kind.name.lower())
    parameters = parameters_of(text, tmp_path)
    parameters[0]["weights"][:], parameters[0]["biases"][:] = 1, 0
    values = np.append(np.linspace(-9, 9, 196), [-200, -30, 30, 200])
    with np.errstate(over="ignore"):
        check(parameters, values.astype(np.float32).reshape(1, 1, 10, 20), runtime)


def test_the_command_stores_the_names_and_spares_its_inputs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    parameters_of(NETS["scale_x_y"], tmp_path).save("net.weights")
    names = ['say "hi"', "猫", "c", "d"]
    Path("net.names").write_text("\n".join(names), encoding="utf-8")
    assert main(["export", "net.cfg", "net.weights", "net.onnx", "-names", "net.names"]) == 0
    assert "output scores: batch x 192 x 4" in capsys.readouterr().out
    metadata = {entry.key: entry.value for entry in onnx.load("net.onnx").metadata_props}
    assert (json.loads(metadata["names"]), metadata["resize"]) == (names, "stretch")

    before = Path("net.weights").read_bytes()
    assert main(["export", "net.cfg", "net.weights", "net.weights"]) == 1
    assert Path("net.weights").read_bytes() == before

"""Inference runtimes, on the PyTorch module's export to ONNX. All but `open_vino_int8` are float32."""

import subprocess
import sys
import warnings
from collections.abc import Callable
from pathlib import Path

import MNN
import ncnn
import nncf
import numpy as np
import onnx
import onnxruntime
import openvino
import torch

from peers.pytorch import Darknet

Predictor = Callable[[], list[np.ndarray]]


def export(model: Darknet, images: np.ndarray, path: Path) -> None:
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model.folded(), (torch.from_numpy(images),), path, input_names=["images"], dynamo=False
        )


def onnx_runtime(path: Path, images: np.ndarray, threads: int) -> Predictor:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, {"images": images})


def open_vino(model: Path | openvino.Model, images: np.ndarray, threads: int) -> Predictor:
    options = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = openvino.Core().compile_model(model, "CPU", options).create_infer_request()
    return lambda: list(request.infer([images]).values())


def open_vino_int8(path: Path, images: np.ndarray, threads: int) -> Predictor:
    model = nncf.quantize(
        openvino.Core().read_model(path), nncf.Dataset([images]), subset_size=1, fast_bias_correction=True
    )
    return open_vino(model, images, threads)


def load_ncnn(path: Path, threads: int) -> Callable[[ncnn.Mat], list[np.ndarray]]:
    _run(Path(sys.executable).with_name("pnnx"), path, "fp16=0")
    net = ncnn.Net()
    net.opt.num_threads = threads
    for half in "fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage":
        setattr(net.opt, f"use_{half}", False)
    net.load_param(str(path.with_suffix(".ncnn.param")))
    net.load_model(str(path.with_suffix(".ncnn.bin")))
    names = sorted(net.output_names())

    def predict_one(image: ncnn.Mat) -> list[np.ndarray]:
        with net.create_extractor() as extractor:
            extractor.input("in0", image)
            return [np.asarray(extractor.extract(name)[1])[None] for name in names]

    return predict_one


def ncnn_net(path: Path, images: np.ndarray, threads: int) -> Predictor:
    predict_one = load_ncnn(path, threads)
    return lambda: [predict_one(ncnn.Mat(image)) for image in images[::-1]][-1]  # the first image's outputs


def mnn_net(path: Path, images: np.ndarray, threads: int) -> Predictor:
    model = path.with_suffix(".mnn")
    converter = "import sys, _tools; _tools.mnnconvert(sys.argv)"  # `mnnconvert` would also report each use
    _run(sys.executable, "-c", converter, "-f", "ONNX", "--modelFile", path, "--MNNModel", model)
    interpreter = MNN.Interpreter(str(model))
    session = interpreter.createSession({"numThread": threads, "precision": "high"})
    layout = MNN.Halide_Type_Float, MNN.Tensor_DimensionType_Caffe
    source, target = (
        MNN.Tensor(images.shape, layout[0], images, layout[1]),
        interpreter.getSessionInput(session),
    )
    names = [output.name for output in onnx.load(path).graph.output]
    outputs = [interpreter.getSessionOutput(session, name) for name in names]
    copies = [MNN.Tensor(output.getShape(), *layout) for output in outputs]

    def predict() -> list[np.ndarray]:
        target.copyFrom(source)
        interpreter.runSession(session)
        for output, copy in zip(outputs, copies, strict=True):
            output.copyToHostTensor(copy)
        return [copy.getNumpyData() for copy in copies]

    return predict


def _run(*command: object) -> None:
    subprocess.run(list(map(str, command)), check=True, capture_output=True)


RUNTIMES = {
    "onnxruntime": onnx_runtime,
    "openvino": open_vino,
    "ncnn": ncnn_net,
    "mnn": mnn_net,
    "openvino-int8": open_vino_int8,
}

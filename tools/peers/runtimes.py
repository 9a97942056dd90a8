"""ONNX Runtime and OpenVINO, in float32, on the PyTorch module's export."""

import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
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


def open_vino(path: Path, images: np.ndarray, threads: int) -> Predictor:
    options = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = openvino.Core().compile_model(str(path), "CPU", options).create_infer_request()
    return lambda: list(request.infer([images]).values())

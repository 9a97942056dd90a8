"""A network as an ONNX model. This package needs the `onnx` extra."""

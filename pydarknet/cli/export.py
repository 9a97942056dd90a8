"""`export CFG WEIGHTS OUT.onnx`."""

import argparse
from pathlib import Path

from pydarknet.cli.arguments import Parser, require_extra
from pydarknet.errors import DarknetError


def add_arguments(parser: Parser) -> None:
    parser.add_file("cfg")
    parser.add_file("weights")
    flag = parser.add_argument
    flag("out", metavar="OUT.onnx", type=Path, help="the model to write")
    flag("-names", type=Path, metavar="FILE", help="class names to store in it (default: COCO's, or numbers)")
    parser.add_dialect_flag()
    parser.add_loss_flag()


def run(args: argparse.Namespace) -> None:
    if args.out.suffix.lower() != ".onnx":  # so that it can be none of the inputs
        raise DarknetError(f"the model's name must end in .onnx, got {args.out}")
    require_extra("onnx", module="onnx", purpose="export")

    from pydarknet.detection.names import names_in
    from pydarknet.export.model import to_onnx
    from pydarknet.formats.writing import atomic_write, check_outputs
    from pydarknet.network.architecture import open_architecture
    from pydarknet.network.parameters import Parameters

    # An ONNX file begins with its IR version and its producer's name.
    check_outputs([args.out], own=rb"(?s)\A\x08.\x12\x09pydarknet", remedy="give the model another name")
    architecture = open_architecture(args.cfg, args.dialect, args.weights, loss=args.loss)
    parameters = Parameters(architecture)
    parameters.load(args.weights, complete=True)
    model = to_onnx(parameters, names_in(args.names, architecture))
    with atomic_write(args.out) as file:
        file.write(model.SerializeToString())

    resize = next(entry.value for entry in model.metadata_props if entry.key == "resize")
    fit = {"letterbox": "letterboxed on 0.5", "stretch": "stretched", "crop": "cropped to the middle"}[resize]
    print(f"Saved {args.out}. It takes RGB images in 0..1, {fit}.")
    for role, values in ("input", model.graph.input), ("output", model.graph.output):
        for value in values:
            shape = " x ".join(
                axis.dim_param or str(axis.dim_value) for axis in value.type.tensor_type.shape.dim
            )
            print(f"  {role} {value.name}: {shape}")

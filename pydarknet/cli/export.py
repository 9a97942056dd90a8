"""`export CFG WEIGHTS OUT.onnx`."""

import argparse
from pathlib import Path

from pydarknet.cli.arguments import Parser, fraction, nms_thresh, require_extra
from pydarknet.errors import DarknetError


def add_arguments(parser: Parser) -> None:
    parser.add_file("cfg")
    parser.add_file("weights")
    flag = parser.add_argument
    flag("out", metavar="OUT.onnx", type=Path, help="the model to write")
    flag("-names", type=Path, metavar="FILE", help="class names to store in it (default: COCO's, or numbers)")
    about = "put the threshold and NMS into the model (default overlap: 0.45)"
    flag("-nms", type=nms_thresh, nargs="?", const=0.45, metavar="IOU", help=about)
    flag("-thresh", type=fraction, metavar="P", help="with -nms: the least score (default: the dialect's)")
    parser.add_input_flags()
    parser.add_dialect_flag()
    parser.add_loss_flag()


def run(args: argparse.Namespace) -> None:
    if args.out.suffix.lower() != ".onnx":  # so that it can be none of the inputs
        raise DarknetError(f"the model's name must end in .onnx, got {args.out}")
    if args.thresh is not None and args.nms is None:
        raise DarknetError("-thresh goes into the model only along with NMS; add -nms")
    require_extra("onnx", module="onnx", purpose="export")

    from pydarknet.cli.loading import architecture_of
    from pydarknet.detection.names import names_in
    from pydarknet.export.model import to_onnx
    from pydarknet.export.nms import Suppression
    from pydarknet.formats.writing import atomic_write, check_outputs
    from pydarknet.network.parameters import Parameters

    # An ONNX file begins with its IR version and its producer's name.
    check_outputs([args.out], own=rb"(?s)\A\x08.\x12\x09pydarknet", remedy="give the model another name")
    architecture = architecture_of(args)
    parameters = Parameters(architecture)
    parameters.load(args.weights, complete=True)
    thresh = architecture.dialect.thresh if args.thresh is None else args.thresh
    nms = None if args.nms is None else Suppression(thresh, args.nms)
    model = to_onnx(parameters, names_in(args.names, architecture), nms)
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

"""`init FOLDER`."""

import argparse
import math
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pydarknet.cli.arguments import Parser, at_least, fraction
from pydarknet.errors import DarknetError, DataError, log
from pydarknet.shell import pydarknet_command

if TYPE_CHECKING:
    from pydarknet.data.dataset import Dataset
    from pydarknet.network.architecture import Architecture

DEFAULT_CFG = "yolo-quick.cfg"
TRIAL_ITERATIONS = 1_000_000  # so that the timed steps are in burn-in, and cannot diverge
FEWEST_USEFUL = 500  # iterations


def add_arguments(parser: Parser) -> None:
    flag = parser.add_argument
    flag(
        "source",
        metavar="FOLDER",
        type=Path,
        help="labelled images, a folder for each class, or a .data file",
    )
    flag("-minutes", type=minutes, metavar="N", help="size the run to take this long on this machine")
    about = "the network and its loss (default: the cfg of -weights, or yolo-quick.cfg)"
    flag("-from", dest="cfg", type=Path, metavar="CFG", help=about)
    flag("-weights", type=Path, metavar="FILE", help="start from every layer of this trained model that fits")
    about = "keep the cfg's own size, optimiser and augmentation"
    flag("-keep_recipe", action="store_true", help=about)
    parser.add_job_name_flag("the folder's name")
    about = "the classes (default: the folder's data.yaml, _darknet.labels, .names file or classes.txt)"
    flag("-names", type=Path, metavar="FILE", help=about)
    about = "the images held out, if the folder has no split (default: 0.2)"
    flag("-valid", type=fraction, default=0.2, metavar="SHARE", help=about)
    flag("-seed", type=at_least(0), default=0, metavar="N", help="fixes split and anchors (default: 0)")
    for side in ("width", "height"):
        flag(f"-{side}", type=at_least(1), metavar="N", help=f"the input's {side} (default: from the boxes)")
    flag("-batch", type=at_least(1), metavar="N", help="samples per iteration (default: 8 or 16)")
    flag("-max_batches", type=at_least(1), metavar="N", help="iterations (default: from the size of the set)")
    parser.add_network_flags()


def minutes(text: str) -> float:
    value = float(text.replace(",", "."))
    if not 0 < value < 1e6:
        raise argparse.ArgumentTypeError(f"expected a number of minutes above 0, such as 5, got {text}")
    return value


def run(args: argparse.Namespace) -> None:
    from tempfile import TemporaryDirectory

    from pydarknet.network.architecture import Architecture
    from pydarknet.network.parameters import Parameters
    from pydarknet.prepare.classifier_job import has_class_folders
    from pydarknet.prepare.generate_cfg import CfgGenerator, anchored_heads
    from pydarknet.prepare.job import write_new
    from pydarknet.prepare.recipe import Overrides, Recipe, TemplateRecipe
    from pydarknet.prepare.timing import measure_costs
    from pydarknet.prepare.transfer import transfer

    if args.minutes and args.max_batches:
        raise DarknetError("-minutes chooses max_batches; leave one of the two out")
    template = _open_template(args) if args.cfg or args.weights else None
    if has_class_folders(args.source) and not (template and template.last_head.task == "detector"):
        _init_classifier(args, template)
        return
    template = template or _open_template(args)
    anchored_heads(template)
    trained = Parameters(template)
    if args.weights:
        trained.load(args.weights, complete=False)
    job = _read_source(args)
    if not len(job.dataset.boxes):
        raise DataError("no training image has a box, so there is nothing to learn; add labels")

    overrides = Overrides(args.width, args.height, args.batch, args.max_batches)
    recipe = (
        TemplateRecipe(template, job.dataset, overrides)
        if args.keep_recipe
        else Recipe(template, job.dataset, overrides, job.names, pretrained=args.weights is not None)
    )
    generator, cfg, start = CfgGenerator(recipe, args.seed), f"{job.name}.cfg", f"{job.name}_start.weights"
    files: dict[str, str | bytes] = dict(job.pending)
    with TemporaryDirectory(prefix="pydarknet-") as folder:
        trial = Path(folder, "trial.cfg")
        write_new({str(trial): generator.text(TRIAL_ITERATIONS)}, "try again")
        log.info("Timing some steps on this machine")
        options = {name: getattr(args, name) for name in ("dialect", "device", "threads")}
        costs = measure_costs(trial, job.dataset, job.validation_images, **options)
        if args.weights:
            transfer(trained, args.weights, Architecture(trial, args.dialect), args.seed).save(
                Path(folder, "start")
            )
            files[start] = Path(folder, "start").read_bytes()
    iterations = (
        costs.iterations_in(60 * args.minutes) if args.minutes else args.max_batches or recipe.iterations
    )
    files[cfg] = generator.text(iterations)
    write_new(files, "choose another name with -out")

    print(f"Wrote {', '.join(path for path in files if path.startswith((f'{job.name}.', f'{job.name}_')))}")
    if args.minutes and iterations < FEWEST_USEFUL:
        log.warning(
            "%d iterations are too few to learn much; give more -minutes, or a smaller network", iterations
        )
    words = ["detector", "train", job.data, cfg, *[start] * (args.weights is not None)]
    if job.validation_images:
        epochs = iterations * recipe.batch / len(job.dataset) / costs.validations(iterations)
        words += ["-map", "-mAP_epochs", str(math.ceil(epochs))]
    for name, value in options.items():
        words += [f"-{name}", str(value)] * (value not in ("auto", None))
    print(f"To train, for {iterations:,} iterations and about {_duration(costs.seconds(iterations))}:")
    print(f"  {pydarknet_command(*words)}")


def _init_classifier(args: argparse.Namespace, template: "Architecture | None") -> None:
    from pydarknet.prepare.classifier_job import classifier_job, start_weights
    from pydarknet.prepare.job import write_new
    from pydarknet.prepare.recipe import Overrides

    log.info("%s has a folder for each class and no label files, so this is a classifier's job", args.source)
    for flag in filter(vars(args).get, ("minutes", "names", "keep_recipe")):
        raise DarknetError(f"-{flag} is for detectors; leave it out")
    name, overrides = (
        args.out or _name_for(args.source),
        Overrides(args.width, args.height, args.batch, args.max_batches),
    )
    texts = classifier_job(args.source, name, args.valid, args.seed, overrides, template)
    files: dict[str, str | bytes] = dict(texts)
    words = ["classifier", "train", f"{name}.data", f"{name}.cfg"]
    if template and args.weights:
        words.append(f"{name}_start.weights")
        files[words[-1]] = start_weights(template, args.weights, texts[f"{name}.cfg"], args.seed)
    write_new(files, "choose another name with -out")
    words += ["-topk"] * (f"{name}_valid.txt" in files)
    if template and args.dialect != "auto":
        words += ["-dialect", args.dialect]
    print(f"Wrote {', '.join(files)}\nTo train:\n  {pydarknet_command(*words)}")


def _open_template(args: argparse.Namespace) -> "Architecture":
    from pydarknet.formats.files import BUNDLE, find_file
    from pydarknet.network.architecture import Architecture
    from pydarknet.prepare.transfer import cfg_of

    cfg = args.cfg or (cfg_of(args.weights) if args.weights else BUNDLE / DEFAULT_CFG)
    if cfg is None:
        raise DarknetError(f"found no cfg with the name of {args.weights}; give its cfg with -from")
    template = Architecture(find_file(cfg), args.dialect, args.weights)
    log.info("Network: %s, %s parameters", template.path, f"{template.parameter_count():,}")
    return template


class _Job(NamedTuple):
    name: str
    data: str  # the .data file's path
    pending: dict[str, str]  # files to write
    dataset: "Dataset"  # the training images
    names: list[str]
    validation_images: int


def _read_source(args: argparse.Namespace) -> _Job:
    from pydarknet.data.dataset import scan
    from pydarknet.formats.data import read_data, read_list, read_names
    from pydarknet.prepare.folder import split_folder

    if args.source.is_dir():
        name = args.out or _name_for(args.source)
        pending, dataset = split_folder(args.source, name, args.names, args.valid, args.seed)
        names, valid = (pending.get(path, "").splitlines() for path in (f"{name}.names", f"{name}_valid.txt"))
        return _Job(name, f"{name}.data", pending, dataset, names, len(valid))

    data = read_data(args.source)
    names = read_names(data.names_file) if data.names_file and data.names_file.exists() else []
    if not (classes := data.classes or len(names)):
        raise DataError(
            f"{data.path} does not say how many classes there are; add a line such as classes = 3"
        )
    validation_images = len(read_list(data.valid)) if data.valid and data.valid.exists() else 0
    name = args.out or _name_for(data.path.with_suffix(""))
    return _Job(name, str(data.path), {}, scan(data.require("train"), classes), names, validation_images)


def _name_for(source: Path) -> str:
    """For cells/images, cells. It has no dot, at which checkpoints' names would end."""
    from pydarknet.formats.labels import IMAGE_FOLDERS

    source = source.resolve()
    return (source.parent.name if source.name in IMAGE_FOLDERS else source.name).replace(".", "-") or "job"


def _duration(seconds: float) -> str:
    for unit, length in ("days", 86400), ("hours", 3600), ("minutes", 60):
        if seconds >= 2 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.0f} seconds"

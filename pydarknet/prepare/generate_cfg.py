"""Fit a cfg to a data set: its classes, filters and anchors, and a recipe. Other lines stay as they are."""

from pydarknet.errors import log
from pydarknet.formats.cfg import Section, edit_cfg
from pydarknet.layers.region import Region
from pydarknet.layers.yolo import Yolo
from pydarknet.network.architecture import Architecture
from pydarknet.prepare.anchors import anchors_text, average_iou, find_anchors
from pydarknet.prepare.recipe import Options, TemplateRecipe


def anchored_heads(template: Architecture) -> list[Yolo]:
    """The template's heads. Raises if `init` cannot fit them."""
    template.require("detector")
    for head in template.heads:
        if not isinstance(head, Yolo) or "tree" in head.section:
            raise head.section.error("init cannot fit this head; start from a net with plain [yolo] layers")
        if head.layer_above(template.layers) is None:
            raise head.section.error("there is no convolution directly above, whose filters could be set")
    return [head for head in template.heads if isinstance(head, Yolo)]


class CfgGenerator:
    """Every anchor goes to one head, and the smallest to the finest grid.

    `random` is turned off: the original's sizes ignore the cfg's, for which the anchors are fitted.
    """

    def __init__(self, recipe: TemplateRecipe, seed: int) -> None:
        self.recipe, template, dataset = recipe, recipe.template, recipe.dataset
        heads, shapes, sizes = anchored_heads(template), template.shapes(*recipe.size), recipe.box_sizes()
        anchors = find_anchors(sizes, sum(len(head.mask) for head in heads), seed)
        log.info("Anchors: %s (average IoU %.2f)", anchors_text(anchors, False), average_iou(sizes, anchors))

        self._changes: dict[Section, Options] = {}
        first = 0
        for head in sorted(heads, key=lambda head: -shapes[head.index].w):
            mask = range(first, first + len(head.mask))
            first = mask.stop
            self._changes[template.layers[head.index - 1].section] = {
                "filters": head.wanted_channels(dataset.classes)
            }
            options = self._changes[head.section] = {"classes": dataset.classes, "random": 0}
            options |= recipe.head_options(head)
            if isinstance(head, Region):
                cells = shapes[head.index].w / recipe.size[0], shapes[head.index].h / recipe.size[1]
                options["anchors"] = anchors_text(anchors[mask] * cells, in_cells=True)
            else:
                options["anchors"] = anchors_text(anchors, in_cells=False)
                options |= {"num": len(anchors), "mask": ",".join(map(str, mask))}
            if "counters_per_class" in head.section:
                options["counters_per_class"] = ",".join(map(str, dataset.boxes_per_class()))

    def text(self, iterations: int) -> str:
        template, classes = self.recipe.template, self.recipe.dataset.classes
        changes = {template.settings.section: self.recipe.net_options(iterations), **self._changes}
        heading = f"# Made by `pydarknet init` from {template.path.name}, for {classes} classes."
        return f"{heading}\n{edit_cfg(template.path, changes)}"

"""A builder for cfg text. Each module beside this one describes a family of nets with it."""

from collections.abc import Sequence


class Net:
    """A cfg that grows by one section a call. Each call returns the new layer's index, for routes."""

    def __init__(self, title: str, **settings: object) -> None:
        self.blocks = [
            f"# {title}\n# Written by tools/write_cfgs.py. Edit a copy.",
            _section("net", settings),
        ]
        self.last = -1

    def add(self, kind: str, options: dict[str, object]) -> int:
        self.last += 1
        self.blocks.append(f"# layer {self.last}\n{_section(kind, options)}")
        return self.last

    def back(self, layer: int) -> int:
        """How the next section names a layer, counting back from itself."""
        return layer - self.last - 1

    def heading(self, text: str) -> None:
        self.blocks.append(f"#### {text}")

    def conv(
        self, filters: int, size: int, stride: int = 1, activation: str = "leaky", **more: object
    ) -> int:
        """A convolution with batch norm, padded to keep the size."""
        shape = {"filters": filters, "size": size, "stride": stride, "pad": 1}
        return self.add("convolutional", {"batch_normalize": 1, **shape, **more, "activation": activation})

    def logits(self, filters: int, activation: str = "linear") -> int:
        """The 1×1 convolution above a head."""
        shape = {"filters": filters, "size": 1, "stride": 1, "pad": 1}
        return self.add("convolutional", {**shape, "activation": activation})

    def maxpool(self, size: int, stride: int) -> int:
        return self.add("maxpool", {"size": size, "stride": stride})

    def shortcut(self, source: int) -> int:
        return self.add("shortcut", {"from": source, "activation": "linear"})

    def route(self, *layers: int, **more: object) -> int:
        return self.add("route", {"layers": layers, **more})

    def upsample(self) -> int:
        return self.add("upsample", {"stride": 2})

    def yolo(
        self, mask: Sequence[int], anchors: Sequence[tuple[int, int]], classes: int, **more: object
    ) -> int:
        """A head. `logits` goes above it."""
        pairs = ", ".join(f"{w},{h}" for w, h in anchors)
        return self.add(
            "yolo", {"mask": mask, "anchors": pairs, "classes": classes, "num": len(anchors), **more}
        )

    def text(self) -> str:
        return "\n\n".join(self.blocks) + "\n"


def _section(kind: str, options: dict[str, object]) -> str:
    lines = [f"[{kind}]"]
    for key, value in options.items():
        items = value if isinstance(value, tuple | list) else [value]
        lines.append(f"{key}={','.join(map(str, items))}")
    return "\n".join(lines)

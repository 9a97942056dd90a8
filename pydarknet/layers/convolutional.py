"""[convolutional]: activation(batch_norm(x ⋆ weights) + biases), as `convolutional_layer.c`.

Two defects of C are not kept. Its 1×1 convolution ignores stride and padding, and going backward
overwrites its input's delta, which loses the gradient that came along a shortcut.

With the fork's `share_index`, it uses an earlier layer's parameters, and adds to their gradient.
They are updated once, where C repeats the update for each layer that uses them.
"""

from pydarknet.backends.geometry import Convolution, Window
from pydarknet.backends.tape import Tensor
from pydarknet.formats.cfg import Section
from pydarknet.layers.base import Context, Layer
from pydarknet.layers.filters import Filters
from pydarknet.layers.passes import Pass, Shape
from pydarknet.layers.windows import Blur


class Convolutional(Filters):
    name = "conv"

    def __init__(self, section: Section, context: Context) -> None:
        super().__init__(section, context)
        filters = section.integer("filters", 1, low=1)

        groups = section.integer("groups", 1, low=1)
        if filters % groups or self.channels % groups:
            raise section.error(
                f"groups={groups} must divide both filters={filters} and the {self.channels} input channels",
                "groups",
            )
        section.refuse(flipped=0, cbn=0, bin_output=0, coordconv=0)
        section.ignore("binary", "xnor", "dot", "angle", "stream", "wait_stream")

        self.uniform_init = context.dialect.uniform_init
        self.blur = Blur.read(section, self.read_strides())
        self.takes_residual = not self.blur
        self.conv = Convolution(self._read_window(), self.channels, filters, groups)
        self.channels = filters
        if "share_index" in section:
            self._share(context.earlier[self.read_sources("share_index")[0]].owner)

    def _share(self, owner: Layer) -> None:
        own = self.parameter_shapes()
        if not isinstance(owner, Convolutional) or (owner.parameter_shapes(), owner.conv.groups) != (
            own,
            self.conv.groups,
        ):
            raise self.section.error(
                f"layer {owner.index} is not a [convolutional] with the same filters, size, groups, "
                "input channels and batch_normalize",
                "share_index",
            )
        self.owner, self.users = owner, []
        owner.users.append(self)

    def _read_window(self) -> Window:
        section = self.section
        size, padding = section.integer("size", 1, low=1), section.integer("padding", 0, low=0)
        if section.integer("pad", 0):
            padding = size // 2
        dilation = section.integer("dilation", 1, low=1, high=1024)
        if size == 1:
            dilation = 1
        if dilation > 1 and 2 * padding != size - 1:  # otherwise the fork's output has the wrong size
            raise section.error("dilation needs an odd size and pad=1", "dilation")
        return Window(size, *((1, 1) if self.blur else self.read_strides()), 2 * padding * dilation, dilation)

    def shape(self, *inputs: Shape) -> Shape:
        shape = Shape(*self.conv.window.output_size(inputs[0].h, inputs[0].w), self.channels)
        return self.blur.shape(shape) if self.blur else shape

    def details(self) -> str:
        window, groups = self.conv.window, f"/{self.conv.groups}" if self.conv.groups > 1 else ""
        return f"{self.channels}{groups}  {window.size} x {window.size} / {window.stride_x}"

    def forward(self, run: Pass, *inputs: Tensor) -> Tensor:
        if layers := run.bottlenecks.get(self.index):
            out, steps = run.new_output(self), tuple(layer.folded(run) for layer in layers)
            run.ops.bottleneck(steps, inputs[0], run.residual(self), out)
            return out
        out = self.convolve(run, inputs[0])
        return self.blur.forward(run, out) if self.blur else out

    def backward(self, run: Pass, delta: Tensor, *inputs: Tensor) -> None:
        _, raw, _ = run.saved[self.index]
        super().backward(run, self.blur.backward(run, delta, raw) if self.blur else delta, *inputs)

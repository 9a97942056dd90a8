"""[convolutional]: activation(batch_norm(x ⋆ weights) + biases), as `convolutional_layer.c`.

Two defects of C are not kept. Its 1×1 convolution ignores stride and padding, and going backward
overwrites its input's delta, which loses the gradient that came along a shortcut.
"""

from pydarknet.backends.geometry import Convolution, Window
from pydarknet.backends.tape import Tensor
from pydarknet.formats.cfg import Section
from pydarknet.layers.base import Context
from pydarknet.layers.filters import Filters
from pydarknet.layers.passes import Pass, Shape


class Convolutional(Filters):
    name = "conv"
    takes_residual = True

    def __init__(self, section: Section, context: Context) -> None:
        super().__init__(section, context)
        filters = section.integer("filters", 1, low=1)

        groups = section.integer("groups", 1, low=1)
        if filters % groups or self.channels % groups:
            raise section.error(
                f"groups={groups} must divide both filters={filters} and the {self.channels} input channels",
                "groups",
            )
        section.refuse(binary=0, xnor=0, flipped=0)
        section.refuse(antialiasing=0, assisted_excitation=0, share_index=None, cbn=0, bin_output=0)
        section.refuse(sway=0, rotate=0, stretch=0, stretch_sway=0, grad_centr=0, reverse=0, coordconv=0)
        section.ignore("dot", "angle", "stream", "wait_stream")

        self.uniform_init = context.dialect.uniform_init
        self.conv = Convolution(self._read_window(), self.channels, filters, groups)
        self.channels = filters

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
        return Window(size, *self.read_strides(), 2 * padding * dilation, dilation)

    def shape(self, *inputs: Shape) -> Shape:
        return Shape(*self.conv.window.output_size(inputs[0].h, inputs[0].w), self.channels)

    def details(self) -> str:
        window, groups = self.conv.window, f"/{self.conv.groups}" if self.conv.groups > 1 else ""
        return f"{self.channels}{groups}  {window.size} x {window.size} / {window.stride_x}"

    def forward(self, run: Pass, *inputs: Tensor) -> Tensor:
        return self.convolve(run, inputs[0])

"""The shapes of convolutions and pools."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Window:
    """Tap ky of output row y reads input row y·stride_y − pad_before + ky·dilation. Columns likewise."""

    size: int
    stride_y: int
    stride_x: int
    padding: int  # on both sides together
    dilation: int = 1

    @property
    def pad_before(self) -> int:
        """The padding above and to the left."""
        return self.padding // 2

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def output_size(self, h: int, w: int) -> tuple[int, int]:
        room = self.padding - self.span
        return (h + room) // self.stride_y + 1, (w + room) // self.stride_x + 1


@dataclass(frozen=True)
class Convolution:
    window: Window
    channels: int
    filters: int
    groups: int = 1

    @property
    def weight_shape(self) -> tuple[int, int, int, int]:
        """As in a .weights file."""
        return self.filters, self.channels // self.groups, self.window.size, self.window.size


HALVING = Window(2, 2, 2, 1)  # the usual [maxpool]

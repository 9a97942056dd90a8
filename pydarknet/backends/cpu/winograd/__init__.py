"""3×3 convolution by Winograd's F(4×4, 3×3): 36 multiplications for 16 outputs, instead of 144.

    convolution   out = Aᵀ [ (G g Gᵀ) ⊙ (Bᵀ d B) ] A       d is 6×6 of input, g a filter
    gradient      g′  = Gᵀ [ (A δ Aᵀ) ⊙ (Bᵀ d B) ] G       δ is 4×4 of delta

Summed over channels, or over tiles, each of the 36 positions is one product of matrices. Filters
are transformed as they are needed, in cache: four times as much, stored, would take longer to read
than to compute again. Scratch holds 36 planes of each operand:

    inputs    (chunk, 36, tile, channel)    transformed once for a block of tiles
    filters   (36, channel, NR)             or their gradient
    outputs   (36, tile, NR)                or delta

A tile at the edge, with only m < 4 outputs along a side, needs just the first m + 2 planes along it.
That saves 23% of the products on a 13×13 map. For stride 2, `strided` has other transforms.
"""

from pydarknet.backends.cpu.winograd.backward import gradient
from pydarknet.backends.cpu.winograd.forward import convolve

__all__ = ["convolve", "gradient"]

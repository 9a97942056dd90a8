"""What the commands print, in the form of the C program that the dialect follows. Scripts parse it.

Each module has `image_lines`, `frame_lines` and `TrainingLog`.
"""

from types import ModuleType

from pydarknet.cli.lines import fork, original
from pydarknet.dialect import ALEXEYAB, Dialect


def lines_of(dialect: Dialect) -> ModuleType:
    return fork if dialect.name == ALEXEYAB.name else original

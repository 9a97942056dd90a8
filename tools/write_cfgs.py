"""Write the stock cfgs in cfg/ from the block descriptions in tools/stock/.

    python tools/write_cfgs.py [FOLDER]

To add a family of nets, add a module to tools/stock/ whose `NETS` maps each name to its `Net`.
"""

import argparse
import importlib
import pkgutil
from pathlib import Path

TOOLS = Path(__file__).resolve().parent


def main() -> None:
    parser = argparse.ArgumentParser(description="Write the stock cfgs.")
    parser.add_argument("folder", nargs="?", type=Path, default=TOOLS.parent / "cfg")
    folder = parser.parse_args().folder
    for family in pkgutil.iter_modules([str(TOOLS / "stock")]):
        for name, net in importlib.import_module(f"stock.{family.name}").NETS.items():
            path = folder / f"{name}.cfg"
            path.write_text(net.text(), encoding="utf-8", newline="\n")
            print(path)


if __name__ == "__main__":
    main()

"""`version`."""

import argparse
import platform

from pydarknet.cli.arguments import Parser


def add_arguments(parser: Parser) -> None:
    """There are none."""


def run(args: argparse.Namespace) -> None:
    from importlib.metadata import distributions

    version = next((package.version for package in distributions(name="pydarknet")), "(not installed)")
    print(f"pydarknet {version}, on Python {platform.python_version()}")

"""What the tests of `crosscheck` share."""

import json
from pathlib import Path

import nets

from pydarknet.backends.reference import Ops

SAMPLES = Path("/usr/share/darknet/data")
RESIDUAL = nets.residual_net(0)


def row(subject, table=None):
    checks = json.loads(Path("r.json").read_text())["checks"]
    return next(check for check in checks if check["subject"] == subject and table in (None, check["table"]))


def plant(monkeypatch, operation, is_victim, out=-1):
    """Make one operation's result a thousandth too large."""
    right = getattr(Ops, operation)

    def wrong(self, *arguments):
        right(self, *arguments)
        if is_victim(*arguments):
            arguments[out][...] *= 1.001

    monkeypatch.setattr(Ops, operation, wrong)

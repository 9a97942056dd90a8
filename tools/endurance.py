"""Two long checks of `detector train`, on a generated job in a temporary folder. Linux only.

python tools/endurance.py kills [50]       SIGKILL at random moments; each run must resume to the same bytes
python tools/endurance.py memory [2000]    resident memory over that many iterations with random=1
"""

import argparse
import contextlib
import io
import random
import re
import shutil
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT), str(ROOT / "tests")]

from jobs import BACKUP, FINAL, TRAIN, edit, make_job, start, wait_for  # noqa: E402

from pydarknet import cli  # noqa: E402

LATEST, STAGING = BACKUP / "tiny.backup", BACKUP / ".tiny.saving"
ITERATIONS = 330


def finish(*arguments: object) -> bytes:
    output = io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        status = cli.main([*TRAIN, *map(str, arguments)])
    if status:
        sys.exit(output.getvalue())
    return FINAL.read_bytes()


def kills(count: int = 50) -> bool:
    """Every other kill follows the line of a 100th iteration by a few milliseconds, to land in its saves."""
    edit(max_batches=ITERATIONS)
    expected = finish("-seed", 1)
    draws = random.Random(0)
    equal = in_saves = 0
    for kill in range(count):
        shutil.rmtree(BACKUP)
        iteration = draws.choice([200, 300]) if kill % 2 else draws.randrange(101, 300)
        with start(*TRAIN, "-seed", 1) as process:
            wait_for(process, f"{iteration}: ")
            time.sleep(draws.uniform(0, 0.01))
            process.kill()
        in_saves += STAGING.exists()
        equal += finish(LATEST) == expected
    print(f"{count} kills, {in_saves} of them during a save: {equal} resumed to the unbroken run's bytes")
    return equal == count


def memory(iterations: int = 2000) -> bool:
    """The peak must stop growing once every size has been seen."""
    edit(max_batches=iterations, random=1)
    peaks = []
    with start(*TRAIN, "-seed", 1) as process:
        for iteration in range(iterations // 10 - 1, iterations, iterations // 10):
            wait_for(process, f"{iteration}: ")
            status = Path(f"/proc/{process.pid}/status").read_text()
            now, peak = (int(re.findall(rf"{key}:\s+(\d+)", status)[0]) / 1024 for key in ("VmRSS", "VmHWM"))
            print(f"iteration {iteration}: {now:.0f} MiB resident, peak {peak:.0f} MiB")
            peaks.append(peak)
        process.communicate()
    return peaks[-1] <= 1.05 * peaks[2]


def main() -> int:
    checks = {"kills": kills, "memory": memory}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("check", choices=checks)
    parser.add_argument("count", type=int, nargs="?")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        make_job()
        passed = checks[args.check](args.count) if args.count else checks[args.check]()
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())

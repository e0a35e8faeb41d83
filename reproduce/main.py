"""Reproduces the two papers' tables and figures, and prints Markdown. Start it with reproduce/run."""

import argparse
import sys
from pathlib import Path

import clipping
import heads
from steadfed import InputError, RunError
from steadfed._trials import Trials
from study import Study

PARTS = {
    "school": heads.school,
    "cifar-heads": heads.cifar,
    "writers": heads.writers,
    "honest-count": heads.honest_count,
    "a9a": clipping.a9a,
    "mnist-clip": clipping.mnist,
    "cifar-clip": clipping.cifar,
}


def main() -> None:
    root = Path(__file__).parents[1]
    parser = argparse.ArgumentParser(prog="reproduce/run")
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--data", type=Path, default=root / "data", help="the folder that reproduce/fetch.py filled")
    parser.add_argument("--out", type=Path, default=root / "runs/reproduce", help="finished runs are kept and reused")
    parser.add_argument("--full", action="store_true", help="the papers' own networks, which want a GPU")
    parser.add_argument("--jobs", type=int, help="runs at once; by default one for each core")
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}. Use any of {', '.join(PARTS)}")
    if arguments.jobs is not None and arguments.jobs < 1:
        parser.error("--jobs must be 1 or more")
    try:
        with Trials(arguments.out, arguments.jobs) as trials:
            for name in arguments.parts or PARTS:
                PARTS[name](Study(trials, arguments.data.resolve(), arguments.device), arguments.full)
    except (InputError, RunError) as error:
        parser.exit(2 if isinstance(error, InputError) else 1, f"error: {error}\n")
    except KeyboardInterrupt:
        sys.exit("Stopped. The same command continues from the finished runs.")


if __name__ == "__main__":
    main()

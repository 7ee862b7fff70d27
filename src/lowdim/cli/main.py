"""Flags and exit codes. A command's own module loads only when it runs."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import lowdim

_FEWEST_DEMO_ROWS = 20


def _row_count(text: str) -> int:
    try:
        count = float(text.replace(",", ""))
    except ValueError:
        count = 0
    if count < _FEWEST_DEMO_ROWS or not count.is_integer():
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a whole number of {_FEWEST_DEMO_ROWS} or more"
        )
    return int(count)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="lowdim", description=lowdim.__doc__)
    parser.add_argument("--version", action="version", version=f"lowdim {lowdim.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    summary = "reduce a swiss roll by four methods, cluster it, and draw the results"
    demo = commands.add_parser("demo", help=summary, description=summary)
    demo.add_argument(
        "--rows", type=_row_count, default=1_000_000, help="points on the roll (default: 1,000,000)"
    )
    demo.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("lowdim-demo.png"),
        help="the picture to write (default: lowdim-demo.png)",
    )
    summary = "show versions, threads, devices, and the kernels in use"
    commands.add_parser("info", help=summary, description=summary)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    flags = _parser().parse_args(arguments)
    try:
        if flags.command == "info":
            from lowdim.cli import info

            info.run()
        else:
            from lowdim.cli import demo

            demo.run(flags.rows, flags.output)
    except (ValueError, MemoryError, OSError) as error:
        print(f"lowdim: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("lowdim: interrupted", file=sys.stderr)
        return 130
    return 0

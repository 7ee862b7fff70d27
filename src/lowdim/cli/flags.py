"""The commands and their flags. Only the standard library is imported, so that --help is quick."""

import argparse
import codecs
import re
from pathlib import Path
from typing import Any, NoReturn

import lowdim

_FEWEST_DEMO_ROWS = 20

_SPECTRAL: dict[str, dict[str, Any]] = {
    "--n-landmarks": {"type": int, "help": "approximate from that many rows, in linear time"},
    "--tol": {"type": float, "help": "bound on the relative residuals"},
}
#: By command: its summary, and the flags that are its estimator's parameters.
METHODS: dict[str, tuple[str, dict[str, dict[str, Any]]]] = {
    "pca": (
        "principal components",
        {
            "--whiten": {"action": "store_true", "help": "scale the scores to unit variance"},
            "--tol": _SPECTRAL["--tol"],
        },
    ),
    "kpca": (
        "kernel principal components",
        {
            "--kernel": {
                "default": "rbf",
                "help": "rbf (default), laplacian, poly, sigmoid, cosine, linear or precomputed",
            },
            "--gamma": {
                "default": "variance",
                "type": lambda text: text if text == "variance" else float(text),
                "help": "a number, or variance (default)",
            },
            "--degree": {"type": float, "help": "of the poly kernel"},
            "--coef0": {"type": float, "help": "of the poly and sigmoid kernels"},
            "--center": {"action": argparse.BooleanOptionalAction, "help": "in feature space"},
            "--method": {"help": "auto (default), stored, streamed or fourier"},
            **_SPECTRAL,
        },
    ),
    "mds": (
        "classical multidimensional scaling, or principal coordinates",
        {"--metric": {"help": "euclidean (default), any of SciPy's, or precomputed"}, **_SPECTRAL},
    ),
    "isomap": (
        "coordinates that keep the distances along the data",
        {
            "--n-neighbors": {"type": int, "help": "default: 5"},
            "--radius": {"type": float, "help": "join all rows within it instead"},
            "--metric": {"help": "minkowski (default), any of scikit-learn's, or precomputed"},
            "--p": {"type": float, "help": "the power of the minkowski metric"},
            **_SPECTRAL,
        },
    ),
    "lda": (
        "the directions that best separate the classes in --label",
        {
            "--shrinkage": {
                "type": lambda text: text if text == "auto" else float(text),
                "help": "from 0 to 1, or auto",
            },
            "--priors": {
                "type": lambda text: [float(part) for part in text.split(",")],
                "help": "for the sorted classes, as 0.2,0.8",
            },
            "--within": {"help": "pooled (default) or balanced"},
        },
    ),
    "som": (
        "a self-organizing map",
        {
            "--shape": {
                "type": lambda text: tuple(map(int, re.split("[x,]", text))),
                "help": "default: 10x10",
            },
            "--topology": {"help": "rectangular (default) or hexagonal"},
            "--metric": {"help": "euclidean (default) or cosine"},
            "--algorithm": {"help": "batch (default) or online"},
            "--n-epochs": {"type": int, "help": "default: 20"},
            "--radius": {
                "type": lambda text: tuple(map(float, text.split(","))),
                "help": "at the start and the end, as 5,1",
            },
        },
    ),
    "kmeans": (
        "k clusters",
        {
            "--init": {"help": "k-means++ (default) or random"},
            "--n-init": {"type": int, "help": "runs, of which the best is kept"},
            "--max-iter": {"type": int, "help": "default: 300"},
            "--tol": {"type": float, "help": "default: 1e-4"},
        },
    ),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message.replace('<lambda> ', '')}. See {self.prog} --help.\n")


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


def _count_or_share(text: str) -> int | float:
    if text.isdecimal() and int(text) > 0:
        return int(text)
    if re.fullmatch(r"0?\.\d+", text) and float(text) > 0:
        return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is neither a count nor a share between 0 and 1")


def _delimiter(text: str) -> str:
    text = {"tab": "\t", "\\t": "\t", "space": " ", "whitespace": " "}.get(text, text)
    if len(text) != 1 or not text.isascii() or text.isalnum() or text in '"\n\r\\]^':
        raise argparse.ArgumentTypeError(f"{text!r} is not one separating character, tab or space")
    return text


def _encoding(text: str) -> str:
    try:
        "".encode(text)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{text!r} is not an encoding of text") from None
    return codecs.lookup(text).name


def _names(text: str) -> list[str]:
    return text.split(",")


def _add_files(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "inputs",
        nargs="+",
        type=Path,
        metavar="INPUT",
        help="CSV, TSV or whitespace table, also .gz; Parquet file or folder; .npy; sparse .npz",
    )
    add("-o", "--output", type=Path, required=True, help=".csv, .tsv, .parquet or .npy")
    add("--plot", type=Path, metavar="FILE", help="a picture: .png, .svg or .pdf")
    add("--report", type=Path, metavar="FILE", help="the summary, as JSON")
    add("--dtype", choices=["float32", "float64"], help="default: a .npy file's own, or float64")
    add("--device", default="cpu", help="cpu (default), cuda, cuda:1 or auto")
    add("--memory-limit", metavar="SIZE", help="for the whole process, as 4GB")
    add("--scheduler", metavar="ADDRESS", help="work on this Dask cluster, as tcp://HOST:8786")
    add("-q", "--quiet", action="store_true", help="no progress and no summary")

    add = command.add_argument_group("columns, by name or by position from 1").add_argument
    add("--columns", type=_names, metavar="A,B", help="use only these")
    add("--exclude", type=_names, metavar="A,B", default=[], help="leave these out")
    add("--id", metavar="COL", help="the rows' names")
    add("--label", metavar="COL", help="the rows' classes")
    add("--color", metavar="COL", help="colours the plot; default: the label")
    add("--metadata", type=Path, metavar="FILE", help="more columns, joined on the id")

    add = command.add_argument_group("text tables, where the layout is not clear").add_argument
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first row holds names")
    add("--delimiter", type=_delimiter, help="a character, tab, or space for runs of blanks")
    add("--decimal", choices=[".", ","], metavar="MARK", help="a point or a comma")
    add("--skip-rows", type=int, default=0, metavar="N", help="lines to skip at the top")
    add(
        "--na",
        action="append",
        default=[],
        metavar="TEXT",
        help="a further mark of a missing value",
    )
    add("--encoding", type=_encoding, default="utf-8", help="default: utf-8")


def parser() -> argparse.ArgumentParser:
    root = _Parser(prog="lowdim", description=lowdim.__doc__)
    root.add_argument("--version", action="version", version=f"lowdim {lowdim.__version__}")
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    for name, (summary, options) in METHODS.items():
        method = command(name, summary)
        _add_files(method)
        add = method.add_argument_group("the model").add_argument
        if name != "som":
            what = "clusters" if name == "kmeans" else "components, or a share of the variance"
            add(
                "-k",
                type=int if name == "kmeans" else _count_or_share,
                metavar="N",
                help=f"{what}; default: 2",
            )
        add("--standardize", action="store_true", help="centre and scale each column first")
        add("--impute", action="store_true", help="fill missing values with the column's mean")
        add("--model", type=Path, metavar="FILE", help="save the model, for lowdim transform")
        if name != "lda":
            add("--random-state", type=int, default=0, metavar="SEED", help="default: 0")
        for flag, details in options.items():
            method.set_defaults(**{add(flag, **details).dest: details.get("default")})

    transform = command("transform", "apply a saved model to new rows")
    transform.add_argument("model", type=Path, metavar="MODEL", help="from --model or lowdim.save")
    _add_files(transform)
    transform.add_argument(
        "--diagnostics", action="store_true", help="add PCA's two outlier scores"
    )
    transform.add_argument("--predict", action="store_true", help="add LDA's predicted class")

    demo = command("demo", "reduce a swiss roll by four methods, cluster it, and draw the results")
    demo.add_argument(
        "--rows",
        type=_row_count,
        help="points on the roll (default: 1,000,000, or 30,000 without FINUFFT)",
    )
    demo.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("lowdim-demo.png"),
        help="default: lowdim-demo.png",
    )
    info = command("info", "show versions, threads, devices, and the kernels in use")
    info.add_argument(
        "--require-gpu", action="store_true", help="fail unless a GPU runs all CUDA kernels"
    )
    return root

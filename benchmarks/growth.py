"""Time and memory against the number of rows, for each back end and peer: plots and tables."""

from collections import defaultdict

from layout import duration, error, figure, table
from matplotlib.figure import Figure
from sections import of_table

_COLUMNS = 3
_BACK_ENDS = ("NumPy with Numba", "plain NumPy", "PyTorch", "CuPy with Numba", "plain CuPy")


def _by_work(records):
    found = defaultdict(dict)
    for record in of_table(records, "backends"):
        if "name" in record:
            points = {int(rows): point for rows, point in record["series"].items()}
            found[record["work"]][record["name"]] = record | {"series": points}
    return found


def _names(works):
    return list(dict.fromkeys([*_BACK_ENDS, *(name for each in works.values() for name in each)]))


def plot(records, path, quantity):
    """`quantity` is "seconds" or "MB"."""
    works = _by_work(records)
    names, height = _names(works), -(-len(works) // _COLUMNS)
    picture, lines = Figure((3.6 * _COLUMNS, 2.7 * height + 0.6), layout="constrained"), {}
    for place, (work, contenders) in enumerate(works.items(), 1):
        ax = picture.add_subplot(height, _COLUMNS, place, xscale="log", yscale="log")
        ax.set(title=work.replace("`", ""), xlabel="rows", ylabel=quantity)
        ax.grid(alpha=0.3)
        for name, record in contenders.items():
            if points := record["series"]:
                values = [max(point[quantity], 1e-4) for point in points.values()]
                style = "o-" if name in _BACK_ENDS else "s--"
                colour = f"C{names.index(name)}"
                (lines[name],) = ax.plot(list(points), values, style, c=colour, ms=3)
    picture.legend(
        list(lines.values()), list(lines), loc="outside lower center", ncols=4, frameon=False
    )
    picture.savefig(path, dpi=90)


def side_by_side(records):
    """At the most rows that all of a work's contenders reached."""
    works, rows = _by_work(records), []
    for work, contenders in works.items():
        ran = {name: each["series"] for name, each in contenders.items() if each["series"]}
        if not ran:
            continue
        size = min(max(points) for points in ran.values())
        cells = {
            name: f"{figure(points[size]['seconds'], 2)} ({error(points[size]['error'])})"
            for name, points in ran.items()
        }
        peers = (
            f"{name} {cells.get(name, 'not run')}" for name in contenders if name not in _BACK_ENDS
        )
        ours = (cells.get(name, "not run") for name in _BACK_ENDS)
        rows.append([work, f"{size:,}", *ours, "; ".join(peers)])
    return table(["Work", "Rows", *_BACK_ENDS, "Peers"], rows) if rows else "Not run."


def tenfold(records):
    """The largest pair of sizes that are ten times apart."""
    rows = []
    for work, contenders in _by_work(records).items():
        record = contenders.get(_BACK_ENDS[0], {"series": {}})
        points = record["series"]
        if size := max((rows for rows in points if rows // 10 in points), default=0):
            small, large = points[size // 10], points[size]
            factors = (
                f"{figure(large[quantity] / small[quantity], 2)} (order: {10**order})"
                for quantity, order in zip(("seconds", "MB"), record["orders"], strict=True)
            )
            rows.append([work, f"{size:,}", duration(large["seconds"]), *factors])
    header = ["Work", "Rows", "Time", "Time, over a tenth's", "Memory, over a tenth's"]
    return table(header, rows) if rows else "Not run."

"""Writes the docs' tables and plots from saved results, of one machine or several.

A page asks for a section with `<!-- figures: NAME -->`, and gets it up to `<!-- end -->`.
"""

import argparse
import re
import sys
from pathlib import Path

import growth
import records
import sections
from estimates import estimates
from layout import table

ROOT = Path(__file__).resolve().parent.parent
MARKED = re.compile(r"(<!-- figures: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
SECTIONS = {
    "headlines": sections.headlines,
    "wide_summary": sections.wide_summary,
    "weakest_shapes": sections.weakest_shapes,
    "all_shapes": sections.all_shapes,
    "ceilings": sections.ceilings,
    "side_by_side": growth.side_by_side,
    "tenfold": growth.tenfold,
    "estimates": estimates,
}
PLOTS = {"time_plot": "seconds", "memory_plot": "MB"}


def title(machine):
    parts = [machine["processor"], f"{machine['threads']} threads", f"{machine['GB']} GB"]
    return ", ".join([*parts, machine["GPU"] or "no GPU"])


def machines(results):
    rows = [
        [title(machine), ", ".join(map(" ".join, machine["versions"].items()))]
        for machine in (found["machine"] for found in results.values())
    ]
    return table(["Machine", "Versions"], rows)


def of_one_machine(name, stem, found, folder):
    """Without a `folder`, no plot is drawn."""
    if name in SECTIONS:
        return SECTIONS[name](found)
    if name not in PLOTS:
        return sections.comparisons(sections.of_table(found, name))
    if not sections.of_table(found, "backends"):
        return "Not run."
    file = f"figures/{stem}-{name.removesuffix('_plot')}.png"
    if folder:
        (folder / "docs/figures").mkdir(parents=True, exist_ok=True)
        growth.plot(found, folder / "docs" / file, PLOTS[name])
    return f"![{PLOTS[name]} against rows, on logarithmic axes]({file})"


def section(name, results, folder):
    if name == "machines":
        return machines(results)
    texts = {
        title(found["machine"]): of_one_machine(name, stem, found["records"], folder)
        for stem, found in results.items()
    }
    ran = {machine: text for machine, text in texts.items() if not text.startswith("Not run")}
    if len(ran) > 1:
        return "\n\n".join(f"On {machine}:\n\n{text}" for machine, text in ran.items())
    return next(iter((ran or texts).values()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="default: all in benchmarks/results")
    parser.add_argument("--to", type=Path, default=ROOT, help="write the pages to this folder")
    parser.add_argument("--check", action="store_true", help="only say whether they are current")
    flags = parser.parse_args()
    files = flags.files or sorted(records.FOLDER.glob("*.json"))
    results = {file.stem: records.read(file) for file in files}
    if not results:
        parser.error("There are no results. Run the benchmarks first.")
    folder, stale = None if flags.check else flags.to, []
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        old, name = page.read_text("utf-8"), page.relative_to(ROOT)
        new = MARKED.sub(
            lambda mark: f"{mark[1]}{section(mark[2], results, folder)}\n{mark[3]}", old
        )
        if folder:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(new, "utf-8")
        elif new != old:
            stale.append(str(name))
    if stale:
        sys.exit(f"The saved results differ from {', '.join(stale)}. Run `nox -s report`.")


if __name__ == "__main__":
    main()

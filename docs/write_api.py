"""Writes api.md from the docstrings of the public names."""

import inspect
import re
from pathlib import Path

import lowdim

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """# API reference

Written from the docstrings. All estimators also have scikit-learn's `get_params`, `set_params`,
`set_output`, `get_feature_names_out` and `n_features_in_`, and these parameters.
"""
SHARED = ("device", "memory_limit", "verbose")


def call(name, function):
    signature = inspect.signature(function)
    parameters = [
        each.replace(annotation=each.empty)
        for each in signature.parameters.values()
        if each.name != "self"
    ]
    return f"`{name}{inspect.Signature(parameters)}`"


def parsed(thing):
    """The opening text, and by each section's title its rows of name, type and meaning."""
    opening, *rest = re.split(r"\n\n(\w+)\n-+\n", inspect.getdoc(thing))
    return opening, {
        title: [
            (*head.partition(" : ")[::2], " ".join(meaning.split()))
            for head, meaning in re.findall(r"^(\S.*)((?:\n .*)*)", body, re.MULTILINE)
        ]
        for title, body in zip(rest[::2], rest[1::2], strict=True)
    }


def listing(title, rows):
    lines = [f"**{title}**\n"]
    for name, kind, meaning in rows:
        head = name if title == "Returns" and not kind else f"`{name}`"
        lines.append(f"- {head}" + f" ({kind})" * bool(kind) + f": {meaning}" * bool(meaning))
    return "\n".join(lines)


def methods(estimator):
    """lowdim's own, and the two that scikit-learn's mixins may add."""
    rows = []
    for name, method in inspect.getmembers(estimator, inspect.isfunction):
        is_own = inspect.unwrap(method).__module__.startswith("lowdim.")
        if not name.startswith("_") and (is_own or name in ("fit_transform", "fit_predict")):
            meaning = " ".join(parsed(method)[0].split()) if is_own else ""
            rows.append((call(name, method).strip("`"), "", meaning))
    return rows


def entry(name, thing):
    opening, sections = parsed(thing)
    if inspect.isclass(thing):
        own = [row for row in sections["Parameters"] if row[0] not in SHARED]
        sections |= {"Parameters": own, "Methods": methods(thing)}
    parts = [listing(title, rows) for title, rows in sections.items()]
    return "\n\n".join([f"## {name}", call(name, thing), opening, *parts])


def page():
    things = {}
    for name in lowdim.__all__:
        if inspect.ismodule(thing := getattr(lowdim, name)):
            things |= {f"{name}.{part}": getattr(thing, part) for part in thing.__all__}
        else:
            things[name] = thing
    shared = [row for row in parsed(lowdim.PCA)[1]["Parameters"] if row[0] in SHARED]
    entries = (entry(*pair) for pair in things.items())
    return "\n\n".join([f"{INTRODUCTION}\n{listing('Parameters', shared)}", *entries]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")

"""Text for standard error: one line, in the command line's own words."""

import re
import sys

# The library's words for what flags do here.
_FLAGS = {
    "Standardizer(impute=True)": "--impute",
    "pass a NumPy array from .compute()": "leave out --scheduler",
    "the Dask array": "them all",
    "n_components": "-k",
    "n_clusters": "-k",
    **{
        name: "--" + name.replace("_", "-")
        for name in ("memory_limit", "n_landmarks", "n_neighbors")
    },
}


def printable(text: str) -> str:
    """With no control characters from a user's file."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", "?", text)


def complain(message: object) -> None:
    text = " ".join(str(message).split())
    for word, flag in _FLAGS.items():
        text = text.replace(f"{word}=", f"{flag} ").replace(word, flag)
    print("lowdim:", printable(text), file=sys.stderr)

"""Numbers and tables, as Markdown."""


def figure(value, digits=3):
    """To that many digits, and with no exponent unless it is tiny."""
    rounded = float(f"{value:.{digits}g}")
    return f"{rounded:,.0f}" if rounded >= 10 ** (digits - 1) else f"{rounded:.{digits}g}"


def error(value):
    """Measures of quality keep more digits than rounding errors do."""
    return figure(value, 2) if value >= 1e-3 or not value else f"{value:.0e}".replace("e-0", "e-")


def duration(seconds):
    for unit, size in (("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{figure(seconds / size, 2)} {unit}"
    return f"{figure(seconds, 2)} s"


def table(header, rows):
    """Columns that are empty are left out."""
    kept = [place for place in range(len(header)) if any(row[place] for row in rows)]
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line[place] for place in kept)} |" for line in lines)

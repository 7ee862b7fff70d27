"""The docs' tables of comparisons. Each function takes one machine's records, by name."""

from statistics import geometric_mean

from layout import duration, error, figure, table
from records import best_peer, ratio

#: A peer that takes less is not counted as a loss; nor is one that is ahead by no more than `TIE`.
NOTICEABLE_SECONDS, TIE = 0.01, 0.9
HEADLINES = (
    "gram_centred_gram[float32-10]",
    "linear_time_fourier[20000-20000-10]",
    "linear_time_fourier[10000000-20000-1]",
    "spectral_kernel_pca_roll_in_32",
    "spectral_kernel_pca_fashion[50]",
    "pca_pca[10000000-3-2-4]",
    "family_isomap[5000-None-3]",
    "family_lda[normal]",
    "family_map",
)


def of_table(records, name):
    return [record for record in records.values() if record["table"] == name]


def not_run(records):
    """One line for each reason."""
    reasons = [record["not_run"] for record in records if "not_run" in record]
    lines = (
        f"Not run, {reasons.count(reason)} of {len(records)}: {reason}."
        for reason in dict.fromkeys(reasons)
    )
    return "\n".join(lines) if records else "Not run."


def _goal(record):
    ours, peer = record["contenders"]["lowdim"], best_peer(record)
    if peer and "most_extra_seconds" in record:
        goal, extra = record["most_extra_seconds"], ours["seconds"] - peer[1]["seconds"]
        return f"+{goal:g} s" + ", **missed**" * (extra > goal)
    if peer and "target" in record:
        return figure(record["target"], 2) + ", **missed**" * (ratio(record) < record["target"])
    return ""


def _comparison(record):
    contenders, peer = record["contenders"], best_peer(record)
    sides = [contenders["lowdim"], *(peer[1:] if peer else [])]
    absent = [f"{name}: not run" for name, found in contenders.items() if "not_run" in found]
    figures = [f"; {name} {error(value)}" for name, value in record.get("figures", {}).items()]
    return [
        record["work"] + "".join(figures),
        "; ".join([*(peer[:1] if peer else []), *absent]),
        " / ".join(figure(side["seconds"]) for side in sides),
        figure(ratio(record)) if peer else "",
        _goal(record),
        " / ".join(f"{side['MB']:,.0f}" for side in sides),
        " / ".join(error(side["error"]) for side in sides),
    ]


def comparisons(records):
    rows = [_comparison(record) for record in records if "contenders" in record]
    header = ["Work", "Peer", "Seconds", "Times as fast", "Goal", "MB", "Error"]
    return "\n\n".join(filter(None, [rows and table(header, rows), not_run(records)]))


def _compared_widely(records):
    return sorted((each for each in of_table(records, "wide") if best_peer(each)), key=ratio)


def _is_noticeable(record):
    return best_peer(record)[1]["seconds"] > NOTICEABLE_SECONDS


def all_shapes(records):
    wide = of_table(records, "wide")
    return comparisons(_compared_widely(records) + [each for each in wide if not best_peer(each)])


def wide_summary(records):
    if not (compared := _compared_widely(records)):
        return "Not run."
    long = list(filter(_is_noticeable, compared))
    behind = sum(ratio(record) < TIE for record in long)
    level = sum(TIE <= ratio(record) < 1 / TIE for record in long)
    return (
        f"Over {len(compared)} calls of many methods and shapes, lowdim is "
        f"{geometric_mean(map(ratio, compared)):.1f} times as fast as the best peer, as a "
        f"geometric mean.\nOf the {len(long)} that take the peer over "
        f"{1000 * NOTICEABLE_SECONDS:g} ms, it is within a tenth of the peer on {level}, and "
        f"further behind on {behind}."
    )


def weakest_shapes(records):
    return comparisons(list(filter(_is_noticeable, _compared_widely(records)))[:8])


def headlines(records):
    rows = [
        [
            record["work"],
            duration(record["contenders"]["lowdim"]["seconds"]),
            f"{duration(peer[1]['seconds'])}, {peer[0]}",
        ]
        for name in HEADLINES
        if (peer := best_peer(record := records.get(name, {})))
    ]
    return table(["Work", "lowdim", "Peer"], rows) if rows else "Not run."


def ceilings(records):
    records = of_table(records, "ceilings")
    rows = [
        [
            record["work"],
            f"{figure(record['rate'])} {record['unit']}",
            f"{figure(record['ceiling'])} {record['unit']}, {record['limit']}",
            f"{record['rate'] / record['ceiling']:.0%}",
        ]
        for record in records
        if "rate" in record
    ]
    return table(["Kernel", "Rate", "Ceiling", "Share"], rows) if rows else not_run(records)

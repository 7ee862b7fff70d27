"""Which columns of a file are numbers to work on, and which are carried along."""

from dataclasses import dataclass

from lowdim.files.source import Source, listed


@dataclass(frozen=True)
class Choice:
    """What the user, or a model, asks for. Columns go by name or by position."""

    columns: list[str] | None = None
    exclude: tuple[str, ...] = ()
    id: str | None = None
    label: str | None = None
    #: Columns to carry whatever they hold, by the flag that names each.
    kept: tuple[tuple[str, str], ...] = ()
    #: A model's columns, by name. All others are then carried.
    expected: list[str] | None = None


@dataclass(frozen=True)
class Roles:
    used: list[int]
    #: The id comes first.
    carried: list[int]
    left_out: list[int]
    id: int | None

    @classmethod
    def of(cls, source: Source, choice: Choice) -> "Roles":
        everything = [column for column, kind in enumerate(source.kinds) if kind != "empty"]
        id_column = source.id_column if choice.id is None else source.column(choice.id, "--id")
        apart = {
            id_column,
            source.id_column,
            choice.label and source.column(choice.label, "--label"),
        }
        excluded = {source.column(word, "--exclude") for word in choice.exclude}
        is_by_name = choice.expected is not None and source.names is not None and not choice.columns
        if is_by_name:
            used = matched(source, choice.expected or [], "the model")
        elif choice.columns:
            used = [source.column(word, "--columns") for word in choice.columns]
            used = [column for column in dict.fromkeys(used) if column not in excluded]
            if both := [c for c in used if c in apart and c != source.id_column]:
                raise ValueError(
                    f"{source.describe(both[0])} is in --columns, and is the id or the label too."
                )
        else:
            used = [
                c
                for c in everything
                if source.kinds[c] != "text" and c not in apart and c not in excluded
            ]
        if not used:
            raise ValueError(
                f"{source.path} has no column of numbers. Try --delimiter or --skip-rows."
            )
        taken, kept = set(used), {source.column(word, flag) for flag, word in choice.kept}
        others = [c for c in everything if c not in taken and c not in excluded]
        carried = [c for c in others if is_by_name or source.kinds[c] == "text" or c in apart]
        carried = sorted({*carried, *kept}, key=lambda column: (column != id_column, column))
        left_out = sorted(set(everything) - taken - set(carried))
        return cls(used, carried, left_out, id_column if id_column in carried else None)

    def in_another(self, first: Source, other: Source) -> "Roles":
        """The same columns in a further file."""
        widths = [len(source.kinds) - source.kinds.count("empty") for source in (first, other)]
        if widths[0] != widths[1] or (first.names is None) != (other.names is None):
            raise ValueError(
                f"{other.path} has other columns than {first.path}. All inputs need the same "
                "columns, and all a header or none."
            )
        if first.names == other.names:
            return self
        used, carried = (
            matched(other, [first.name(column) for column in columns], str(first.path))
            for columns in (self.used, self.carried)
        )
        return Roles(used, carried, [], None)


def matched(source: Source, names: list[str], whose: str) -> list[int]:
    exact = {source.name(column): column for column in range(len(source.kinds))}
    is_unique, found = len(exact) == len(source.kinds), []
    for name in names:
        column = exact[name] if is_unique and name in exact else source.find(name)
        if column is None:
            missing = [name for name in names if name not in exact]
            raise ValueError(f"{source.path} lacks columns that {whose} has: {listed(missing)}.")
        found.append(column)
    return found

"""Files that appear whole or not at all."""

import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Self


def part_name(number: int) -> str:
    return f"part-{number:06}.parquet"


def _holds_only_parts(folder: Path) -> bool:
    return all(re.fullmatch(r"part-\d{6,}\.parquet", file.name) for file in folder.iterdir())


def _hidden_beside(target: Path) -> Path:
    return target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.partial")


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


class Outputs:
    """Each file is written under a hidden name. All get their own once the block ends well."""

    def __init__(self, inputs: Iterable[Path] = ()) -> None:
        self._inputs = list(inputs)
        self._drafts: dict[Path, Path] = {}
        self._files: list[BinaryIO] = []

    def open(self, path: Path) -> BinaryIO:
        with self._drafting(path) as (target, draft):
            self._files.append(draft.open("xb"))
        if target.is_file():
            shutil.copymode(target, draft)
        return self._files[-1]

    def open_folder(self, path: Path) -> Path:
        """For files that have a `part_name`."""
        with self._drafting(path) as (_, draft):
            draft.mkdir()
        return draft

    @contextmanager
    def _drafting(self, path: Path) -> Iterator[tuple[Path, Path]]:
        target = Path(os.path.realpath(path))
        if target in self._drafts:
            raise ValueError(f"{path} is named for two outputs. Give each its own file.")
        if target.exists():
            sources = (source.resolve() for source in self._inputs if source.exists())
            if any(target.samefile(source) or target in source.parents for source in sources):
                raise ValueError(
                    f"{path} is an input, and is never overwritten. Name another file."
                )
            is_ours = target.suffix.lower() in (".parquet", ".pq") and target.is_dir()
            is_replaceable = _holds_only_parts(target) if is_ours else target.is_file()
            if not (is_replaceable and os.access(target, os.W_OK)):
                raise OSError(f"cannot write {path}: it is not a writable file. Name another.")
        try:
            yield target, (draft := _hidden_beside(target))
        except OSError as error:
            raise OSError(f"cannot write {path}: {error.strerror}. Name another file.") from error
        self._drafts[target] = draft

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *details: object) -> None:
        try:
            if kind is None:
                for file in self._files:
                    file.flush()
                    os.fsync(file.fileno())
                    file.close()
                for target, draft in self._drafts.items():
                    _put_in_place(draft, target)
        finally:
            for file in self._files:
                with suppress(OSError):  # on a full disk, closing fails as writing did
                    file.close()
            for draft in self._drafts.values():
                _remove(draft)


def _put_in_place(draft: Path, target: Path) -> None:
    if not (target.exists() and (draft.is_dir() or target.is_dir())):
        draft.replace(target)
        return
    old = target.rename(_hidden_beside(target))  # no single step replaces a folder
    try:
        draft.rename(target)
    except BaseException:
        old.rename(target)
        raise
    _remove(old)

"""Files that appear whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Self


class Outputs:
    """Each file is written under a hidden name. All get their own once the block ends well."""

    def __init__(self, inputs: Iterable[Path] = ()) -> None:
        self._inputs = list(inputs)
        self._drafts: dict[Path, tuple[Path, BinaryIO]] = {}

    def open(self, path: Path) -> BinaryIO:
        target = Path(os.path.realpath(path))
        if target in self._drafts:
            raise ValueError(f"{path} is named for two outputs. Give each its own file.")
        if target.exists():
            if any(source.exists() and target.samefile(source) for source in self._inputs):
                raise ValueError(
                    f"{path} is an input, and is never overwritten. Name another file."
                )
            if not (target.is_file() and os.access(target, os.W_OK)):
                raise OSError(f"cannot write {path}: it is not a writable file. Name another.")
        draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.partial")
        try:
            self._drafts[target] = draft, draft.open("xb")
        except OSError as error:
            raise OSError(f"cannot write {path}: {error.strerror}. Name another file.") from error
        if target.exists():
            shutil.copymode(target, draft)
        return self._drafts[target][1]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *details: object) -> None:
        try:
            if kind is None:
                for _, file in self._drafts.values():
                    file.flush()
                    os.fsync(file.fileno())
                    file.close()
                for target, (draft, _) in self._drafts.items():
                    draft.replace(target)
        finally:
            for draft, file in self._drafts.values():
                with suppress(OSError):  # on a full disk, closing fails as writing did
                    file.close()
                draft.unlink(missing_ok=True)

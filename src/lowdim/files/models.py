"""A model in one file: a ZIP archive of JSON and .npy arrays. Loading runs no code."""

import json
import math
import os
import zipfile
from dataclasses import fields
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import scipy.sparse
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from lowdim.backends import CPU, backend_for, move
from lowdim.blocks import parameters as rule
from lowdim.blocks.rows import Rows
from lowdim.files.atomic import Outputs
from lowdim.files.model_parts import ESTIMATORS, PARTS

FORMAT = 1
_DESCRIPTION = "lowdim.json"


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator of lowdim, or a `Pipeline` of them, from any device.

    The file appears whole or not at all.
    """
    with Outputs() as outputs:
        write_model(model, outputs.open(Path(path)))


def write_model(model: Any, file: BinaryIO) -> None:
    encoder = _Encoder()
    description = {"format": FORMAT, "model": encoder.model(model)}
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DESCRIPTION), json.dumps(description))
        for number, array in enumerate(encoder.arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, (2, 0), allow_pickle=False)


def load(path: str | os.PathLike[str], *, device: str | None = None) -> Any:
    """Read what `save` wrote. The model takes NumPy arrays, or with `device="cuda"` CuPy's."""
    rule.DEVICE.check("device", device)
    backend = backend_for(CPU, device)
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                decoder = _Decoder(archive, os.fstat(file.fileno()).st_size)
                description = json.loads(archive.read(decoder.member(_DESCRIPTION)))
                version = int(description["format"])
                model = decoder.model(description["model"]) if version == FORMAT else None
        except MemoryError:
            raise
        except Exception as error:  # a damaged file can fail in any of the parsers
            raise ValueError(
                f"{path} is not a lowdim model, or is cut off or damaged "
                f"({type(error).__name__}: {error}). Save the model again."
            ) from error
    if model is None:
        raise ValueError(
            f"{path} has format {version}, and this lowdim reads {FORMAT}. Upgrade it."
        )
    for step in steps_of(model) if backend is not CPU else []:
        step._relocate(backend)
    return model


def steps_of(model: Any) -> list[Any]:
    if isinstance(model, Pipeline):
        return [step for _, inner in model.steps for step in steps_of(inner)]
    return [] if model in (None, "passthrough") else [model]


class _Encoder:
    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []

    def model(self, model: Any) -> Any:
        if type(model) is Pipeline:
            is_idle = (None, "passthrough")
            return {
                "steps": [
                    [name, None if step in is_idle else self.model(step)]
                    for name, step in model.steps
                ]
            }
        name = type(model).__name__
        if ESTIMATORS.get(name) is not type(model):
            raise ValueError(
                f"save takes lowdim's estimators and pipelines of them, not {name}. Use pickle."
            )
        check_is_fitted(model)
        # The device belongs to the machine, and a generator's state is spent.
        parameters = model.get_params(deep=False) | {"device": None}
        if not rule.is_integer(parameters.get("random_state", 0)):
            parameters["random_state"] = None
        output = getattr(model, "_sklearn_output_config", {}).get("transform")
        parts = {"parameters": self.named(parameters), "state": self.named(model._saved_state())}
        return {"estimator": name, "output": output, **parts}

    def named(self, values: dict[str, Any]) -> dict[str, Any]:
        return {name: self.value(value, name) for name, value in values.items()}

    def value(self, value: Any, name: str) -> Any:
        value = value.item() if isinstance(value, np.generic) else value
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list | tuple):
            items = [self.value(item, name) for item in value]
            return {"tuple" if isinstance(value, tuple) else "list": items}
        if isinstance(value, dict):
            return {"dict": self.named(value)}
        if isinstance(value, Rows):
            return {"rows": self.value(value.array, name)}
        if PARTS.get(kind := type(value).__name__) is type(value):
            return {
                "part": kind,
                "fields": self.named(
                    {part.name: getattr(value, part.name) for part in fields(value)}
                ),
            }
        if scipy.sparse.issparse(value):
            matrix = value.tocsr()
            return {
                "csr": self.value((matrix.data, matrix.indices, matrix.indptr, matrix.shape), name)
            }
        if not hasattr(value, "shape"):
            raise ValueError(
                f"{name}={value!r} is code, which a model file cannot hold. Use pickle."
            )
        array = np.asarray(move(value, CPU))
        if array.dtype.kind == "O":
            return {"objects": self.value(array.tolist(), name)}
        self.arrays.append(array)
        return {"array": len(self.arrays) - 1}


class _Decoder:
    def __init__(self, archive: zipfile.ZipFile, size: int) -> None:
        self._archive, self._unread = archive, size

    def member(self, name: str) -> zipfile.ZipInfo:
        """Nothing is compressed or read twice, so the model is no larger than the file."""
        member = self._archive.getinfo(name)
        self._unread -= member.file_size
        if self._unread < 0 or member.compress_type != zipfile.ZIP_STORED:
            raise ValueError(f"{name} claims more than the file holds")
        return member

    def model(self, description: Any) -> Any:
        if "steps" in description:
            return Pipeline(
                [
                    (name, self.model(step) if step else "passthrough")
                    for name, step in description["steps"]
                ]
            )
        model = ESTIMATORS[description["estimator"]](**self.named(description["parameters"]))
        state = self.named(description["state"])
        vars(model).update(state)
        if set(model._state()) != set(state):
            raise ValueError("unknown attributes")
        return model.set_output(transform=description["output"])

    def named(self, values: dict[str, Any]) -> dict[str, Any]:
        return {name: self.value(value) for name, value in values.items()}

    def value(self, value: Any) -> Any:
        match value:
            case {"tuple": items}:
                return tuple(map(self.value, items))
            case {"list": items}:
                return list(map(self.value, items))
            case {"dict": values}:
                return self.named(values)
            case {"rows": data}:
                return Rows(self.value(data))
            case {"part": name, "fields": values}:
                return PARTS[name](**self.named(values))
            case {"csr": parts}:
                *arrays, shape = self.value(parts)
                matrix = scipy.sparse.csr_array(tuple(arrays), shape=shape)
                matrix.check_format()
                return matrix
            case {"objects": items}:
                return np.array(self.value(items), object)
            case {"array": number}:
                return self._array(self.member(f"{number}.npy"))
        return value

    def _array(self, member: zipfile.ZipInfo) -> np.ndarray:
        with self._archive.open(member) as file:
            np.lib.format.read_magic(file)
            shape, _, dtype = np.lib.format.read_array_header_2_0(file)
            if math.prod(shape) * dtype.itemsize != member.file_size - file.tell():
                raise ValueError(f"{member.filename} claims more than the file holds")
            file.seek(0)
            return np.lib.format.read_array(file, allow_pickle=False)

"""Copies from the host to a GPU, on a stream of their own, while the GPU computes.

`cupy.asarray` would pin a buffer of the full size, and queue its copy behind the computation.
"""

from collections import deque
from typing import Any

import numpy as np

from lowdim.backends import threads
from lowdim.backends.precision import Array
from lowdim.backends.selections import spans

_PIECE_BYTES = 2**24
_PIECES_IN_FLIGHT = 4
# One thread copies far more slowly than the bus takes it. More than these only wait for each other.
_COPYING_THREADS = 8


def _copy(source: Array, target: Array) -> None:
    def copy_part(rows: slice) -> None:
        target[rows] = source[rows]

    count = min(threads.thread_count(), _COPYING_THREADS)
    threads.map_in_order(copy_part, spans(len(source), -(-len(source) // count)), id, count)


class Uploader:
    """For one thread, and for the device and the stream that are current there."""

    def __init__(self, cupy: Any, piece_bytes: int = _PIECE_BYTES) -> None:
        self._cupy, self._piece_bytes = cupy, piece_bytes
        self._stream: Any = None
        # Pinned buffers, oldest first, each with the event that ends the copy from it.
        self._pinned: deque[tuple[Array, Any]] = deque()
        self._spare: tuple[Array, Any] | None = None

    def upload(self, array: Array, dtype: np.dtype[Any], again: bool) -> Array:
        cupy, size = self._cupy, array.size * dtype.itemsize
        if size <= self._piece_bytes // 16:
            return cupy.asarray(np.require(array, dtype, "C"))
        if self._stream is None:
            self._stream = cupy.cuda.Stream(non_blocking=True)
        spare, self._spare = self._spare, None
        memory, vacated = spare if spare and size <= spare[0].size else self._allocate(size)
        if again:  # taken now, the next block's memory waits for nothing that is done with this one
            self._spare = self._allocate(size)
        out = memory[:size].view(dtype).reshape(array.shape)
        self._stream.wait_event(vacated)
        try:
            with threads.pool():
                self._send(array, out)
        finally:
            cupy.cuda.get_current_stream().wait_event(self._stream.record())
        return out

    def _allocate(self, size: int) -> tuple[Array, Any]:
        """Memory from the pool, and the event after which no queued kernel uses it."""
        return self._cupy.empty(size, np.uint8), self._cupy.cuda.get_current_stream().record()

    def _send(self, array: Array, out: Array) -> None:
        rows = self._piece_bytes // (out.nbytes // len(array))
        for start in range(0, len(array), rows or 1):
            if not rows:
                self._send(array[start], out[start])
                continue
            piece, buffer = out[start : start + rows], self._idle_buffer()
            staged = buffer[: piece.nbytes].view(out.dtype).reshape(piece.shape)
            _copy(array[start : start + rows], staged)
            piece.set(staged, stream=self._stream)
            self._pinned.append((buffer, self._stream.record()))

    def _idle_buffer(self) -> Array:
        if len(self._pinned) < _PIECES_IN_FLIGHT:
            memory = self._cupy.cuda.alloc_pinned_memory(self._piece_bytes)
            return np.frombuffer(memory, np.uint8, self._piece_bytes)
        buffer, copied = self._pinned.popleft()
        copied.synchronize()
        return buffer

    def close(self) -> None:
        """The pinned buffers must outlive the copies from them."""
        if self._stream is not None:
            self._stream.synchronize()

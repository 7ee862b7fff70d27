"""Uploads against a stand-in for CuPy whose streams do nothing until something waits for them."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from lowdim.backends.cuda.uploader import Uploader

pytestmark = pytest.mark.host_only


class Stream:
    def __init__(self, non_blocking=True):
        self.queue, self.done = [], 0

    def run_to(self, end):
        while self.done < end:
            self.done += 1
            self.queue[self.done - 1]()

    def synchronize(self):
        self.run_to(len(self.queue))

    def record(self):
        return SimpleNamespace(synchronize=partial(self.run_to, len(self.queue)))

    def wait_event(self, event):
        self.queue.append(event.synchronize)


class DeviceArray(np.ndarray):
    def set(self, source, stream):
        assert self.flags.c_contiguous
        assert (source.shape, source.dtype) == (self.shape, self.dtype)
        stream.queue.append(lambda: np.copyto(self, source))


@pytest.fixture
def cupy():
    current = Stream()

    def empty(size, dtype):
        """The pool hands out memory that a queued kernel has yet to write to."""
        memory = np.zeros(size, dtype).view(DeviceArray)
        current.queue.append(lambda: memory.fill(255))
        return memory

    cuda = SimpleNamespace(
        Stream=Stream, get_current_stream=lambda: current, alloc_pinned_memory=bytearray
    )
    return SimpleNamespace(cuda=cuda, empty=empty, asarray=np.array)


@pytest.mark.parametrize("shape", [(3,), (5000,), (700, 3), (5, 400)], ids=str)
@pytest.mark.parametrize("again", [False, True])
def test_kernels_see_each_block_whole(cupy, rng, shape, again):
    uploader, current, seen = Uploader(cupy, 1024), cupy.cuda.get_current_stream(), []
    blocks = [rng.random(shape).astype(">f8")[:: 1 + i % 2] for i in range(5)]
    for block in blocks:
        out = uploader.upload(block, np.dtype("f8"), again)
        current.queue.append(lambda out=out: seen.append(np.array(out)))
    current.synchronize()
    for block, copy in zip(blocks, seen, strict=True):
        np.testing.assert_array_equal(copy, block)


def test_a_copy_does_not_wait_for_the_work_on_the_block_before(cupy, rng):
    uploader, current, computed = Uploader(cupy, 1024), cupy.cuda.get_current_stream(), []
    for block in rng.random((3, 100)):
        out = uploader.upload(block, block.dtype, True)
        current.queue.append(lambda: computed.append(True))
    uploader.close()
    np.testing.assert_array_equal(out, block)
    assert len(computed) == 1

"""Every variant of every CUDA kernel, compiled for an H100. This needs no GPU and no driver."""

import os
import re

import pytest

from lowdim.backends.cuda.runtime import ROW_STACK
from lowdim.backends.cuda.variants import all_variants

pytest.importorskip("numba_cuda", reason="`nox -s cuda` runs these")
pytestmark = [
    pytest.mark.host_only,
    pytest.mark.skipif("NUMBA_ENABLE_CUDASIM" in os.environ, reason="the simulator is on"),
]


def assembler_report(ptx):
    from cuda.bindings import nvjitlink

    options = ["-arch=sm_90", "-Xptxas=-v", "-verbose", "-no-cache"]
    linker = nvjitlink.create(len(options), options)
    try:
        code = ptx.encode() + b"\0"
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, code, len(code), "kernel")
        nvjitlink.complete(linker)
        log = bytearray(nvjitlink.get_info_log_size(linker))
        nvjitlink.get_info_log(linker, log)
    finally:
        nvjitlink.destroy(linker)
    return log.decode()


@pytest.mark.parametrize("variant", all_variants("float32") + all_variants("float64"), ids=str)
def test_it_stays_in_registers_and_in_its_precision(variant):
    from numba import cuda

    from lowdim.backends.cuda.kernels import specialise

    function, signature, fastmath = specialise(variant)
    with ROW_STACK:
        ptx, _ = cuda.compile_ptx(function, signature, cc=(9, 0), fastmath=fastmath)
    report = assembler_report(ptx)
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", report)) == {"0"}
    assert (".f64" in ptx) == (variant.dtype == "float64")
    assert "tanh.approx" not in ptx
    if variant.finish == "exp" and variant.dtype == "float32":
        assert "ex2.approx.ftz.f32" in ptx

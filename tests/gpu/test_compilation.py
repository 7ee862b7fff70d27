"""Every variant of every CUDA kernel, compiled for an H100. This needs no GPU and no driver."""

import os
import re

import pytest

from lowdim.backends.cuda.launcher import ROW_STACK
from lowdim.backends.cuda.variants import BY_COLUMN, all_variants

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

    from lowdim.backends.cuda.specialise import specialise

    function, signature, fastmath = specialise(variant)
    with ROW_STACK:
        ptx, _ = cuda.compile_ptx(function, signature, cc=(9, 0), fastmath=fastmath)
    report = assembler_report(ptx)
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", report)) == {"0"}
    if variant.dtype == "float32" and variant.kernel not in ("column_sums", "group_sums"):
        # A shift of the rows is in float64, and costs less than reading them. No product is.
        is_shifted = variant.kernel == "shifted_scatter" or variant.finish in ("scores", *BY_COLUMN)
        assert (".f64" in ptx) == is_shifted
        assert not re.search(r"(fma|mul)\S*\.f64", ptx) or variant.finish in BY_COLUMN
    if variant.kernel in ("distance_product", "compare_rows", "shifted_scatter"):
        assert re.search(r"ld\.shared\.v[24]", ptx)
    assert "tanh.approx" not in ptx
    if variant.finish == "exp" and variant.dtype == "float32":
        assert "ex2.approx.ftz.f32" in ptx

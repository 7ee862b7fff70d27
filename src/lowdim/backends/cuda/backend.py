"""A GPU with Numba CUDA kernels. Where one does not work, its portable twin takes its place."""

from lowdim.backends.cuda.fourier import FourierKernels
from lowdim.backends.cuda.rows import RowKernels
from lowdim.backends.cuda.sums import SumKernels
from lowdim.backends.cuda.tiles import TileKernels


class CudaBackend(TileKernels, RowKernels, SumKernels, FourierKernels):
    """All kinds of kernel in one back end, so that each falls back on the others."""

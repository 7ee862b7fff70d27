"""All that a model file may hold, by the name that it has there.

The names, and the fields of these classes, are the file format. A change needs a new format
number, and a migration in `models.py`.
"""

from typing import Any

from lowdim.backends.graphs import Search
from lowdim.estimators.classical_mds import ClassicalMDS
from lowdim.estimators.isomap import Isomap
from lowdim.estimators.kernel_pca import KernelPCA
from lowdim.estimators.kmeans import KMeans
from lowdim.estimators.lda import LinearDiscriminantAnalysis
from lowdim.estimators.pca import PCA
from lowdim.estimators.som import SelfOrganizingMap
from lowdim.estimators.standardizer import Standardizer
from lowdim.gram import kernels
from lowdim.gram.columns import Anchors
from lowdim.gram.fourier.box import Axis, Box
from lowdim.gram.fourier.projector import FourierProjector
from lowdim.gram.geodesic_route import GeodesicProjector
from lowdim.gram.given import GivenKernel
from lowdim.gram.landmark_route import LandmarkProjector
from lowdim.gram.linear_route import LinearProjector
from lowdim.gram.metrics import MetricKernel, RatioKernel
from lowdim.gram.tiled_route import KernelProjector
from lowdim.solvers import moments
from lowdim.solvers.geodesics.neighbours import Neighbourhood
from lowdim.solvers.lda.discriminants import Discriminants
from lowdim.solvers.lda.moments import Classes, ClassMoments, ClassRows
from lowdim.solvers.lda.within import Within
from lowdim.solvers.pca.model import LinearInverse
from lowdim.solvers.prototypes.codebook import Codebook
from lowdim.solvers.prototypes.grid import Grid
from lowdim.solvers.scaling import Scaling

_ESTIMATORS = [PCA, KernelPCA, ClassicalMDS, Isomap, LinearDiscriminantAnalysis, KMeans]
_KERNELS = [kernels.DifferenceKernel, kernels.InnerKernel, kernels.ExpandedRbf, kernels.HostKernel]
_PROJECTORS = [KernelProjector, LinearProjector, FourierProjector, LandmarkProjector]
_MOMENTS = [moments.Mean, moments.ColumnMoments, moments.Sum, moments.Scatter, moments.Factor]

ESTIMATORS: dict[str, Any] = {
    kind.__name__: kind for kind in (*_ESTIMATORS, SelfOrganizingMap, Standardizer)
}
PARTS: dict[str, Any] = {
    kind.__name__: kind
    for group in (
        (*_KERNELS, GivenKernel, MetricKernel, RatioKernel),
        (*_PROJECTORS, GeodesicProjector, Anchors, Axis, Box, Neighbourhood, Search),
        (*_MOMENTS, Scaling, Codebook, Grid, LinearInverse),
        (Classes, ClassMoments, ClassRows, Within, Discriminants),
    )
    for kind in group
}

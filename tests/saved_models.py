"""A model of each kind. `python tests/saved_models.py FOLDER` writes them, with their results.

The folders in tests/models come from it, one for each format. They are never written again.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import scipy.sparse
from scipy.spatial.distance import cdist
from sklearn.pipeline import make_pipeline

import lowdim
from lowdim import PCA, ClassicalMDS, Isomap, KernelPCA, KMeans, SelfOrganizingMap, Standardizer
from lowdim import LinearDiscriminantAnalysis as LDA

STEPS = np.arange(40.0)[:, None]
ROWS = np.sin(STEPS * np.sqrt(np.arange(2, 92))) / np.sqrt(np.arange(1, 91))
NARROW, LABELS = ROWS[:, :3], np.array(["a", "b", "c", "b"] * 10, object)
WITH_GAPS = np.where(np.arange(3) == STEPS % 7, np.nan, NARROW)
WITH_A_STRAY = np.vstack([NARROW[:, :1], [[1e4]]])

CASES = {
    "pca": (PCA(2, whiten=True), NARROW),
    "pca_float32": (PCA(0.5), ROWS.astype("float32")),
    "kernel_pca": (KernelPCA(2, kernel="rbf", fit_inverse_transform=True), NARROW),
    "kernel_pca_expanded": (KernelPCA(2, kernel="rbf"), ROWS[:, :12]),
    "kernel_pca_sparse": (KernelPCA(2, kernel="poly"), scipy.sparse.csr_array(ROWS * (ROWS > 0.5))),
    "kernel_pca_fourier": (KernelPCA(3, kernel="rbf", method="fourier"), WITH_A_STRAY),
    "kernel_pca_landmarks": (KernelPCA(2, kernel="laplacian", n_landmarks=12), NARROW),
    "mds": (ClassicalMDS(), NARROW),
    "mds_metric": (ClassicalMDS(metric="seuclidean"), NARROW),
    "mds_precomputed": (ClassicalMDS(metric="precomputed"), cdist(NARROW, NARROW)),
    "isomap": (Isomap(n_neighbors=12), NARROW),
    "isomap_landmarks": (Isomap(n_neighbors=12, n_landmarks=15), NARROW),
    "lda": (LDA(shrinkage="auto"), NARROW),
    "lda_wide": (LDA(shrinkage=0.2), ROWS),
    "kmeans": (KMeans(3, random_state=0), NARROW),
    "som": (SelfOrganizingMap((2, 3), topology="hexagonal", metric="cosine"), NARROW + 1),
    "pipeline": (make_pipeline(Standardizer(impute=True), PCA(2)), WITH_GAPS),
}


def fitted(name, put=lambda rows: rows):
    model, rows = CASES[name]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*negative eigenvalues")
        return model.fit(put(rows), np.resize(LABELS, rows.shape[0]))


if __name__ == "__main__":
    folder, results = Path(sys.argv[1]), {}
    for name, (_, rows) in CASES.items():
        lowdim.save(model := fitted(name), folder / f"{name}.lowdim")
        results[name] = model.transform(rows)
    np.savez(folder / "results.npz", **results)

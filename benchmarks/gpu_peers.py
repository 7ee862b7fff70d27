"""What users would write by hand on a GPU. `xp` is CuPy or PyTorch."""


def rbf(xp, X, Y, gamma):
    """In place after one matrix product, the fastest way with the libraries' own calls."""
    K = (2 * gamma * X) @ Y.T
    K -= gamma * (X * X).sum(1)[:, None]
    K -= gamma * (Y * Y).sum(1)
    return xp.exp(K, out=K)


def centred(K):
    terms = K.mean(1)
    terms -= terms.mean() / 2
    K -= terms
    K -= terms[:, None]
    return K


def centred_rbf(xp, X, gamma):
    X = X - X.mean(0)
    return centred(rbf(xp, X, X, gamma))


def rbf_product(xp, X, V, rows=1024):
    X = X - X.mean(0)
    tiles = (rbf(xp, X[top : top + rows], X, 1 / X.shape[1]) for top in range(0, len(X), rows))
    return xp.vstack([tile @ V for tile in tiles])


def keops_product(X, V):
    from pykeops.torch import LazyTensor

    squares = ((LazyTensor(X[:, None, :]) - LazyTensor(X[None, :, :])) ** 2).sum(-1)
    return (squares * (-1 / X.shape[1])).exp() @ V


def leading(xp, matrix, count):
    """Eigenvalues and eigenvectors, largest first, by a dense solver."""
    values, vectors = xp.linalg.eigh(matrix)
    order = xp.argsort(-values)[:count]
    return values[order], vectors[:, order]


def dense_scores(xp, K, count):
    values, vectors = leading(xp, K, count)
    return vectors * xp.sqrt(values)


def iterated_scores(xp, K, count):
    """By the library's own solver for a few eigenpairs."""
    if xp.__name__ == "torch":
        values, vectors = xp.lobpcg(K, count, tol=1e-5)
    else:
        from cupyx.scipy.sparse.linalg import eigsh

        # Its tolerance is absolute, so it is scaled by a typical eigenvalue.
        values, vectors = eigsh(K, count, which="LA", tol=1e-7 * len(K))
    return vectors * xp.sqrt(values)


def pca(xp, X, count):
    X = X - X.mean(0)
    return X @ leading(xp, X.T @ X, count)[1]


def nystrom(xp, X, landmarks, count):
    X = X - X.mean(0)
    some, gamma = X[:landmarks], 1 / X.shape[1]
    values, vectors = leading(xp, rbf(xp, some, some, gamma), landmarks)
    kept = values > 1e-6 * values[0]
    return pca(xp, rbf(xp, X, some, gamma) @ (vectors[:, kept] / xp.sqrt(values[kept])), count)


def standardised(xp, X):
    X = X - X.mean(0)
    X /= xp.sqrt((X * X).mean(0))
    return X


def group_sums(xp, X, labels, count):
    """With atomic additions in float32."""
    sums = xp.zeros_like(X[:count])
    if xp.__name__ == "torch":
        sums.index_add_(0, labels, X)
    else:
        xp.add.at(sums, labels, X)
    return sums, xp.bincount(labels, minlength=count)[:, None]


def nearest(xp, X, centres, rows=2**20):
    halved_squares = (centres * centres).sum(1) / 2
    labels = []
    for top in range(0, len(X), rows):
        nearness = X[top : top + rows] @ centres.T
        nearness -= halved_squares
        labels.append(nearness.argmax(1))
    return xp.hstack(labels)


def lloyd(xp, X, centres, steps):
    """The labels after that many steps."""
    for _ in range(steps):
        sums, sizes = group_sums(xp, X, nearest(xp, X, centres), len(centres))
        centres = xp.where(sizes > 0, sums / sizes, centres)
        centres = xp.asarray(centres, dtype=X.dtype)
    return nearest(xp, X, centres)


def batch_map(xp, X, positions, radii):
    """The nodes of a self-organizing map whose grid has those positions."""
    nodes = X[: len(positions)]
    for radius in radii:
        sums, sizes = group_sums(xp, X, nearest(xp, X, nodes), len(nodes))
        neighbours = rbf(xp, positions, positions, 0.5 / radius**2)
        nodes = (neighbours @ sums) / (neighbours @ xp.asarray(sizes, dtype=X.dtype) + 1e-30)
    return nodes


def lda(xp, X, labels, count):
    sums, sizes = group_sums(xp, X, labels, count)
    sizes = xp.asarray(sizes, dtype=X.dtype)
    means, mean = sums / sizes, sums.sum(0) / len(X)
    within = X - means[labels]
    values, vectors = leading(xp, within.T @ within / (len(X) - count), X.shape[1])
    whitening = vectors / xp.sqrt(values)
    between = xp.sqrt(sizes) * (means - mean) @ whitening
    return (X - mean) @ (whitening @ leading(xp, between.T @ between, count - 1)[1])

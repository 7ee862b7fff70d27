import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from oracles import assert_close

from lowdim import PCA, KMeans, LinearDiscriminantAnalysis, SelfOrganizingMap, plot


@pytest.fixture
def ax():
    ax = Figure().subplots()
    yield ax
    ax.figure.savefig(io.BytesIO())


def test_embedding_by_value(library, rng, ax):
    scores = rng.random((20, 3))
    assert (
        plot.embedding(library.put(scores), library.put(scores[:, 2]), ax=ax, ratios=[0.5, 0.25])
        is ax
    )
    np.testing.assert_array_equal(ax.collections[0].get_offsets(), scores[:, :2])
    np.testing.assert_array_equal(ax.collections[0].get_array(), scores[:, 2])
    assert ax.get_ylabel() == "component 2 (25.0%)"
    with pytest.raises(ValueError, match="one entry for each point"):
        plot.embedding(scores, [1, 2], ax=ax)
    with pytest.raises(ValueError, match="projection"):
        plot.embedding(scores, ax=ax, dimensions=3)


def test_classes_in_one_and_three_dimensions_stay_text(rng, ax):
    scores, names = rng.random((9, 3)), ["$\\x$", "_a", "b"] * 3
    plot.embedding(scores[:, 0], names, ax=ax)
    assert np.round(ax.collections[0].get_offsets()[:, 1]).tolist() == [0, 1, 2] * 3
    space = plot.embedding(scores, names, ax=ax.figure.add_subplot(projection="3d"))
    assert [text.get_text() for text in space.get_legend().get_texts()][1:] == ["_a", "b"]


def test_a_crowd_keeps_its_outliers(rng, ax):
    points = rng.standard_normal((200_000, 2))
    points[777] = 9
    drawn = plot.embedding(points, ax=ax).collections[0].get_offsets()
    assert len(drawn) < 50_000
    assert drawn.max() == 9


def test_scree(library, rng, ax):
    model = PCA().fit(library.put(rng.random((30, 4))))
    *bars, line = plot.scree(model, ax=ax).patches
    assert_close(
        [bar.get_height() for bar in bars], library.get(model.explained_variance_ratio_), 0
    )
    assert line.get_data().values[-1] == pytest.approx(1)


@pytest.mark.parametrize(
    "model", [LinearDiscriminantAnalysis(), KMeans(2, random_state=0)], ids=str
)
def test_regions_have_their_rows_colours(library, rng, ax, model):
    y = np.arange(40) % 2
    X = rng.standard_normal((40, 2)) + 9 * y[:, None]
    plot.decision_regions(model.fit(library.put(X), y), library.put(X), ax=ax)
    image, colors = ax.images[0].get_array(), ax.collections[0].get_facecolors()
    np.testing.assert_array_equal([image[0, 0, :3], image[-1, -1, :3]], colors[:2, :3])
    frame = pd.DataFrame(X, columns=["a", "b"])
    assert plot.decision_regions(model.fit(frame, y), frame, y, ax=ax) is ax


@pytest.mark.parametrize(("topology", "corners"), [("rectangular", 4), ("hexagonal", 6)])
def test_u_matrix(library, rng, ax, topology, corners):
    model = SelfOrganizingMap((3, 5), topology=topology).fit(library.put(rng.random((90, 3))))
    cells = plot.u_matrix(model, ax=ax).collections[0]
    np.testing.assert_array_equal(cells.get_array(), library.get(model.u_matrix_).ravel())
    assert len(cells.get_paths()[0].vertices) == corners + 1

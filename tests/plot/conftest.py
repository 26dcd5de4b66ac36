from typing import NamedTuple

import numpy as np
import pytest
from matplotlib.axes import Axes


class Profile(NamedTuple):
    weights: np.ndarray
    edges: np.ndarray

    @property
    def median(self):
        at = np.cumsum(self.weights).searchsorted(self.weights.sum() / 2)
        return self.edges[at : at + 2].mean()


@pytest.fixture
def stairs(monkeypatch):
    """The profiles that have been drawn, on any axes."""
    drawn, draw = [], Axes.stairs

    def record(ax, weights, edges, **style):
        drawn.append(Profile(weights, edges))
        return draw(ax, weights, edges, **style)

    monkeypatch.setattr(Axes, "stairs", record)
    return drawn

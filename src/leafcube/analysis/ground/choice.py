"""The photon finder's networks, and how their answers become a ground."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import resources

import numpy as np
from numpy.typing import NDArray

from leafcube.analysis.ground import likeness
from leafcube.analysis.ground.constants import PHOTONS
from leafcube.analysis.ground.evidence import INPUTS, Singles
from leafcube.analysis.ground.sites import Found
from leafcube.analysis.once import once
from leafcube.cells import Indices
from leafcube.kernels import as_input, network, profiles, surfaces
from leafcube.kernels.surfaces import CANDIDATES, MIDDLE, THINNEST
from leafcube.tdigest.batch import Floats

SHIFT, RELIEF, ERROR, ANSWER = range(CANDIDATES, CANDIDATES + 4)
"""An answer of the network is a score for each candidate, a shift, the relief and a log error."""
BARE, ABSENT, BLUNDER = range(2 * ANSWER, 2 * ANSWER + 3)
"""After its answers for any land and for bare land come the log odds of that, of no ground, and of
a ground that is over 16 m off, as one beside a cliff may be."""


@dataclass
class Network:
    """A network whose weights are a file of this package. `benchmarks.train_photons` makes it."""

    file: str
    units: tuple[int, ...]

    @once
    def weights(self) -> Singles:
        with (resources.files("leafcube.analysis.ground") / self.file).open("rb") as file:
            return as_input(np.load(file), np.float32)

    def __call__(self, inputs: Singles) -> Singles:
        """Return (outputs, cases) for (cases, inputs)."""
        work = np.zeros(sum(self.units) * network.LANES, np.float32)
        out = np.empty((self.units[-1], len(inputs)), np.float32)
        network.forward(inputs, self.weights, np.array(self.units), work, out)
        return out


GROUND = Network("photons.npy", (INPUTS, 96, 48, 32, 24))
TREETOPS = Network("treetops.npy", (profiles.TOP_INPUTS, 32, 16, 4))
CLOUD = Network("cloud.npy", (INPUTS + likeness.INPUTS, 32, 16, 4))


def _peak(inputs: Singles) -> Floats:
    """Return from 0 to 1 how clearly the photons peak on each site's plane, with plants above."""
    c, first = PHOTONS, surfaces.SCALARS + profiles.UNDER_PLANE
    own = sum(inputs[:, first + k] for k in range(5))
    near = inputs[:, first + profiles.SHARES : surfaces.SCALARS + 2 * profiles.SHARES]
    *bins, scale, noise = near.T.astype(np.float64, order="C")
    # The bins on the plane are 1.8 m deep, and those just over it 2.1 m.
    on, over, plants = sum(bins[:5]), sum(bins[5:8]), sum(bins[6:])
    clarity = (on - over * 1.8 / 2.1) / np.sqrt(np.maximum(on + over + 3.9 * noise, scale) * scale)
    clarity = np.clip((clarity - c.peak_from) / c.peak_range, 0, 1) * (plants > c.peak_plants)
    # The plane may be a cliff's foot if the site's own signal is elsewhere.
    has_own = inputs[:, surfaces.FULLEST] > c.peak_own
    return np.asarray(clarity * np.where(has_own, np.clip(own / c.peak_own, 0, 1), 1))


def _chances(answer: Floats) -> Floats:
    odds = np.exp(answer[:CANDIDATES] - answer[:CANDIDATES].max(axis=0))
    return np.asarray(odds / sum(odds))


def is_absent(inputs: Singles, around: likeness.Likeness) -> NDArray[np.bool_]:
    """Return whether each site holds only cloud or noise."""
    # A few points may be a sparse table's, so it takes more to call them noise.
    scant_limit = np.where(around.is_scattered, PHOTONS.scant_absent_score, np.inf)
    limit = np.where(inputs[:, surfaces.IS_SCANT] > 0, scant_limit, PHOTONS.absent_score)
    return np.asarray(CLOUD(np.hstack([inputs, around.inputs]))[0] > limit)


def chosen(
    heights: Floats, inputs: Singles, likeness_of: Callable[[Indices], likeness.Likeness]
) -> tuple[Found, Floats]:
    """Return each site's ground among its candidates, and the chance that it is bare.

    ``likeness_of`` is slow, so it is asked only for the rows that may be cloud.
    """
    c, out, heights = PHOTONS, GROUND(inputs).astype(np.float64), heights.T
    size, width = np.maximum(inputs[:, surfaces.SIZE], 1), np.sqrt(inputs[:, surfaces.WIDTH])
    plane, bareness = heights[0], 1 / (1 + np.exp(-out[BARE].clip(-30, 30)))
    # Halfway between a bare slope's middle and the foot of low plants lies neither.
    # A bare surface far above the planes may be a terrace, but also a bridge or a flat crown.
    surface = np.maximum(heights[MIDDLE], sum(_chances(out[ANSWER:BARE]) * heights))
    is_raised = surface - np.maximum(plane, heights[1]) > c.raised_height
    evenness = inputs[:, surfaces.EVEN] / (width**2 + c.ground_reach**2)
    evenness *= c.even_score + c.even_slope * inputs[:, surfaces.SLOPE]
    needed = np.where(is_raised, c.raised_score, c.bare_score - evenness)
    is_bare = out[BARE] > needed
    answer = np.where(is_bare, out[ANSWER:BARE], out[:ANSWER])
    error = np.exp(answer[ERROR].clip(-6, 6))
    chances = _chances(answer)
    # A slight chance of a far candidate would pull the mean to where nothing is.
    mean = sum(chances * heights)
    is_near = np.abs(heights - mean) < c.rival_height + c.rival_errors * error
    chances *= is_near | (chances >= np.minimum(c.rival_chance, chances.max(axis=0)))
    chances /= sum(chances)
    height = plane + sum(chances * (heights - plane)) + answer[SHIFT]
    relief = np.maximum(answer[RELIEF], 0)

    # Points that cover an area and have no noise are a survey's, and no cloud unless very deep.
    is_line = (inputs[:, surfaces.ACROSS] < 0.5) & (inputs[:, surfaces.ACROSS + 1] < 0.95)
    is_track = is_line | (inputs[:, surfaces.SCALARS + profiles.SHARES - 1] > 0)
    is_scant, is_large = inputs[:, surfaces.IS_SCANT] > 0, size > c.largest_size / 12
    is_plane = is_scant | is_large
    # Under deep forest a blunder is in the stated error, but beside a cliff it would go unsaid.
    is_thin = inputs[:, surfaces.THINNESS] > c.cliff_thinness
    is_blunder = out[BLUNDER] > np.where(is_thin, c.cliff_score, c.blunder_score)
    is_vague = error > (c.level_error + c.relief_error * relief) * size
    is_unsure = (is_track & (is_blunder | is_vague)) | (error > c.most_error * size)
    is_lost = np.isnan(plane) | (is_unsure & ~is_plane)
    is_suspect = is_track | (inputs[:, surfaces.DEPTH] > c.survey_depth)
    is_suspect &= (out[ABSENT] > c.suspect_score) & ~is_lost & ~is_large
    if (rows := np.flatnonzero(is_suspect)).size:
        is_lost[rows] = is_absent(inputs[rows], likeness_of(rows))

    # The photons place a bare surface more finely than the network, and without its bias.
    is_thinnest = chances[THINNEST] > c.snap_chance
    is_surface = is_thinnest & (np.abs(height - heights[THINNEST]) < c.snap_height)
    is_surface &= out[BARE] > c.snap_score
    is_middle = is_bare & (np.abs(height - heights[MIDDLE]) < c.snap_widths * width)
    height = np.where(is_surface, heights[THINNEST], np.where(is_middle, heights[MIDDLE], height))
    # They also keep a ground that shows clearly under plants from straying far.
    stray = height - plane - np.clip(height - plane, -c.peak_slack, c.peak_slack)
    # In a survey, though, a plane that the network rules out lies across a cliff.
    on_plane = sum(chances * (np.abs(heights - plane) < c.peak_reach))
    is_possible = is_track | (on_plane > c.peak_chance)
    height -= stray * _peak(inputs) * is_possible * ~(is_bare & is_thinnest)

    # What the slope along a track leaves of a bare layer's width is a slope across it.
    along = c.along_spread * inputs[:, surfaces.SLOPE]
    across = np.sqrt(np.maximum(width**2 - along**2 - c.level_width**2, 0))
    error = np.maximum(error, c.across_error * across * (is_bare & is_line))

    error += np.abs(height - plane) * (is_large & ~is_scant)
    error = np.hypot(error, np.where(is_surface & ~is_plane, c.least_surface_error, c.least_error))
    height = np.where(is_lost, np.nan, np.where(is_plane, plane, height))
    is_found = ~np.isnan(height)
    under_plants = np.interp(bareness, (0, c.doubtful_bareness), (c.plant_relief, 1))
    relief *= np.where(is_bare, c.bare_relief, under_plants)
    relief = np.where(is_found & ~is_scant, relief, 0)
    return Found(height, np.where(is_found, error, np.nan), relief), bareness


def treetop_odds(inputs: Singles, *, has_wide: bool) -> Singles:
    """Return the log odds that each photon of `profiles.treetops` is signal, if none above it is.

    A tree that stands over the whole stand is a worse error than one that is lost, so it must be
    surer.
    """
    share = inputs[:, profiles.WIDE_SHARE if has_wide else profiles.NEAR_SHARE]
    alone = np.clip(1 - share / (10 * PHOTONS.lone_share), 0, 1)
    alone *= np.clip(PHOTONS.lone_support - inputs[:, profiles.SUPPORT], 0, 1)
    alone *= inputs[:, profiles.NOISE] > 0
    return np.asarray(TREETOPS(inputs)[0] + PHOTONS.lone_odds * alone)

"""Every tuned constant of the ground finders. docs/heights.md describes the methods.

Lengths are in metres. One set serves every site and sensor. Numba's cache watches only a kernel's
own file, so a kernel takes its table as an argument, made by `as_record`.
"""

import functools
from dataclasses import asdict, dataclass
from typing import Any, Final

import numpy as np

HALF_QUALITY_ERROR: Final = 2.0
"""The ``ground_error`` at which ``ground_quality`` is 0.5."""


@dataclass(frozen=True)
class PhotonConstants:
    """The ground and the signal among photons. The networks were fitted with all but the last part.

    A score or a cost is the logarithm of a likelihood ratio. A rate is photons in 1 m of height.
    """

    # Neighbourhoods.
    coarse_radius: float = 65.0  # of the sites that measure the noise, and of the first search
    coarse_spread: float = 46.0  # the deviation of that search's Gaussian weights
    fine_radius: float = 21.0  # of the second search
    fine_spread: float = 9.5
    signal_radius: float = 30.0  # of the sites that share their signal
    profile_spread: float = 1.4  # their weights fall so many times slower than the second search's
    likeness_radius: float = 200.0  # of the sites that tell cloud from forest

    # A site's cores, which are its fullest windows of height.
    core_depths: tuple[float, ...] = (0.4, 1.5, 5.0, 10.0)
    core_reach: float = 0.65  # a core's centre is the mean within so many depths
    upper_rival: float = 0.7  # the thinnest core may be a higher one with this share of the fullest
    thin_share: float = 0.8  # of the photons, which the core of a thin layer holds

    # Cloud.
    tallest_tree: float = 112.0  # photons further apart in one site are noise or cloud
    cloud_evidence: float = 16.0  # the score of the layers under and over a gap
    cloud_gap: float = 0.5  # a gap has at most this share of the lower layer's rate
    fog_height: float = 50.0  # signal further above the ground may be fog,
    fog_share: float = 0.01  # if it is this share of all,
    fog_deviations: float = 4.0  # and so many deviations of the noise more

    # The layer of signal, and the noise.
    layer_evidence: float = 9.0  # the score of a layer against noise alone
    further_evidence: float = 4.5  # and that of any more layers beside it,
    further_cost: float = 0.1  # which grows by this for each metre between them
    layer_reach: float = 25.0  # a core further than this from the layer is a cluster of noise
    step_height: float = 10.0  # a core this far from the layer's plane may be past a cliff,
    step_share: float = 0.75  # if its 5 m hold this share of the fullest 10 m,
    step_evidence: float = 14.0  # with this score
    noise_depth: float = 45.0  # photons that are even over this much height are noise
    noise_margin: float = 7.0  # in a narrow window, noise reaches this far past the layer,
    noise_margin_share: float = 0.25  # and this share of the layer's depth,
    most_misfit: float = 3.0  # and is even up to this reduced chi-square
    dense_strays: float = 1.0  # where sites have more strays than this, each one's own
    stray_reach: float = 0.65  # reach this share as far past the layer as all of theirs
    forest_depth: float = 40.0  # strays within this depth are a forest's own photons,
    forest_contrast: float = 7.0  # unless the layer is so many times as dense
    noise_prior: float = 4.0  # the photons that a node's rate counts as, beside a site's own
    noise_factor: float = 1.07  # the scores take the noise to be so many times what was measured
    share_depth: float = 80.0  # the noise in this depth helps to tell how much track a site has
    floor_margin: float = 15.0  # signal may reach this far below the layer
    roof_margin: float = 20.0  # and this far above it

    # The scores of heights as the ground.
    score_step: float = 0.5  # between the heights
    score_parts: float = 16.0  # scores are stored in such parts of 1
    most_objection: float = 14.0  # one site's worst score is this far under its best
    least_signal: float = 8.0  # photons that a site without noise is taken to have
    usual_signal: float = 25.0  # what is assumed of the noise grows with the signal up to this
    most_signal: float = 60.0  # the points of a denser site are not independent
    least_noise: float = 0.0001  # a rate that is always assumed
    hidden_noise: float = 0.0005  # the rate that a confidence filter leaves, for each photon,
    hidden_power: float = 8.0  # times twice the layer's thinness to this power,
    most_hidden_noise: float = 0.017  # up to this
    plant_share: float = 0.015  # of the signal, in each metre of sparse plants
    low_plants_from: float = 0.7  # above this thinness plants are low and dense,
    low_plant_share: float = 0.4  # and their share grows at this rate
    ground_share: float = 0.08  # of the signal, on the ground
    enough_share: float = 0.18  # the ground gains nothing from more than this share
    enough_photons: float = 0.7  # and so many photons
    level_slope: float = 0.15  # of a layer, past which the ground's photons are spread
    gap_cost: float = 1.4  # of an empty gap in the signal
    gap_depth_cost: float = 0.02  # and of each metre of it
    undergrowth_cost: float = 2.0  # of more plants under a gap
    roughness_cost: float = 3.0  # of each metre between a site's ground and the plane

    # The searches for planes.
    coarse_slope_cost: float = 40.0  # of a slope of 1 against the level or the layer's slope
    fine_slope_cost: float = 8.5  # and against the coarse plane's
    coarse_drop: float = 8.0  # steeper slopes are not tried past one that is this much worse
    fine_drop: float = 3.0
    good_fit: float = 0.4  # nor any, once the sites' mean score is this near to their best
    coarse_warmth: float = 1.0  # scores are divided by this to give the height's probability
    fine_warmth: float = 0.5
    prior_cost: float = 0.6  # of each metre from the coarse plane
    prior_slack: float = 0.05  # each metre of that plane's doubt weakens its hold by this
    far_prior_cost: float = 4.5  # far from it, the cost is this
    far_prior_share: float = 0.3  # and this share of the full one
    most_depth: float = 60.0  # a layer further above the coarse plane does not stand on it
    least_doubt: float = 0.33  # planes are blended by the inverse of their doubt plus this
    blend_height: float = 7.5  # and those this far from the median count a quarter

    # Settling a plane on its photons.
    ground_reach: float = 0.6  # on the level they lie within this of it
    relief_share: float = 0.6  # a slope adds its rise over this share of a cell
    settled_photons: float = 15.0  # a site with more has no greater say
    inertia: float = 4.0  # the photons that the search's own answer counts as
    middle_reach: float = 2.5  # a thin layer's middle is sought within so many of its deviations
    few_photons: float = 20.0  # a node with fewer, and no noise, takes the plane as it is

    # After the network.
    bare_score: float = 0.0  # the log odds from which land is taken to be bare,
    even_score: float = 0.7  # less this for a layer as even as a bare plane's,
    even_slope: float = 3.0  # and so many times its slope,
    raised_score: float = 3.5  # or these, if its surface would be
    raised_height: float = 3.0  # this far above the planes
    bare_relief: float = 1.1  # of the network's relief, so that it holds a bare slope's top;
    plant_relief: float = 0.8  # less under plants, whose own unevenness hides some of it,
    doubtful_bareness: float = 0.3  # and all of it from this chance of bare land
    largest_size: float = 75.0  # larger cells keep their plane, since relief blurs their profiles
    rival_height: float = 5.0  # a candidate this far from their mean,
    rival_errors: float = 3.5  # and so many errors, counts only
    rival_chance: float = 0.3  # with this chance, or as the likeliest
    snap_chance: float = 0.6  # the thinnest core is the ground if it is this likely,
    snap_height: float = 0.25  # and this near to the network's height
    snap_score: float = -2.0  # and the log odds of bare land pass this
    snap_widths: float = 0.7  # a bare layer's middle is, if within so many of its deviations
    peak_from: float = 1.7  # the plane holds its ground from a peak of so many deviations,
    peak_range: float = 0.8  # and wholly at so many more,
    peak_plants: float = 0.25  # under plants that have this share of the signal,
    peak_own: float = 0.2  # if this share of the site's own is on it, or it has none,
    peak_slack: float = 0.2  # to within this,
    peak_chance: float = 0.25  # unless, in a survey, the ground has less than this chance
    peak_reach: float = 2.0  # of lying this near to it
    least_error: float = 0.38  # litter and grass, and the truth's own error, added in squares
    least_surface_error: float = 0.2  # the same for the thinnest core
    across_error: float = 2.4  # on a bare track, the error is at least so many of its deviations
    along_spread: float = 4.5  # that are not from its slope over this length,
    level_width: float = 0.35  # nor this
    level_error: float = 5.0  # in cells of 12 m there is no ground with a larger error than this
    relief_error: float = 9.0  # and so many times the relief,
    most_error: float = 24.0  # or than this,
    blunder_score: float = -1.2  # nor with greater log odds of a blunder;
    cliff_score: float = -3.3  # those are less
    cliff_thinness: float = 0.6  # where the layer is this thin
    suspect_score: float = -6.0  # from these log odds of no ground, the cloud's network is asked;
    absent_score: float = -2.0  # from these of its own there is none,
    scant_absent_score: float = 0.0  # or from these among few photons,
    lone_sites: float = 4.0  # if more sites than this lie around,
    scattered_share: float = 0.55  # and under this share of their pairs are within 32 m in height
    survey_depth: float = 50.0  # a survey's layer may be cloud if it is deeper than this
    fog_score: float = -1.0  # from these log odds of fog, there are no heights above the ground,
    fog_ground_score: float = -1.0  # and from these that the ground lies in it, no ground
    crown_score: float = 20.0  # crowns that double a site's pairs lower the first odds by this,
    crown_deviations: float = 2.5  # once so many deviations are taken off the pairs
    floor_depth: float = 3.0  # signal reaches this far under the ground's relief
    fringe_gap: float = 2.0  # what a confidence filter left is counted from this far under it,
    fringe_depth: float = 8.0  # over this depth,
    fringe_thinness: float = 0.55  # under layers this thin,
    fringe_photons: float = 3.0  # of which one site gives so many at most,
    most_fringe: float = 0.25  # up to this rate
    sparse_share: float = 0.003  # of the pooled photons, in each metre of a sparse crown,
    sparse_rate: float = 0.39  # up to this rate
    rare_noise: float = 0.02  # noise is at least this share of such a crown
    canopy_contrast: float = 0.9  # a crown adds at least this share to the noise
    bare_contrast: float = 3.0  # and over bare land so many times that more
    bare_thinness: float = 0.85  # on a given ground, a layer this thin is surely bare
    ceiling_gap_cost: float = 9.0  # of a gap under a crown
    ceiling_depth_cost: float = 0.1  # and of each metre of it
    tallest_trunk: float = 50.0  # photons over so deep an empty gap are no crown,
    aloft_share: float = 0.3  # unless they are this share of all
    ceiling_margin: float = 2.0  # the ceiling is this far above the last crown
    top_from: float = 0.3  # a cell's top is the mean of its distribution from this share
    top_range: float = 0.5  # over this share, counted from above
    top_margin: float = 5.0  # in noise, it lies at most this far over the ceiling
    clean_odds: float = 2.0  # a treetop's log odds are this much more where no noise is seen;
    lone_odds: float = -3.0  # and in noise this much more where, around its height,
    lone_share: float = 0.06  # the stand has none of its signal, up to this share,
    lone_support: float = 2.0  # and the 3 m under it stand out by fewer deviations than this
    own_contrast: float = 2.0  # a cell's own photons are signal where they add so many times
    own_rate: float = 0.12  # the noise, and this rate,
    own_gap_cost: float = 4.0  # and a gap among them costs at most this


PHOTONS: Final = PhotonConstants()


@dataclass(frozen=True)
class WaveformConstants:
    """The ground and the signal in a waveform. The network was trained with the first six."""

    faint_ratio: float = 7.0  # of the largest sample to the least, up to which a pulse is faint
    faint_smoothing: float = 0.55  # little, or a faint ground would be smoothed away
    strong_ratio: float = 12.0
    strong_smoothing: float = 0.9  # more, since the tail of a strong pulse has ripples
    mode_level: float = 0.9  # the lowest mode reaches this share of the noise
    mode_share: float = 0.1  # and this share of all in the 12 m above it
    second_weight: float = 0.75  # in the chances, of the score that learnt from real shots
    search_reach: float = 3.0  # the ground is sought where the most chances lie this near
    placing_reach: float = 2.0  # and is the weighted mean of those that lie this near to it
    peak_reach: float = 0.25  # the lowest mode takes a ground that lies this near to it
    lone_reach: float = 0.75  # or this near, if it is a lone pulse
    lone_share: float = 0.25  # which falls under this share of its peak 3 m higher up
    open_level: float = 12.0  # on open land the lowest mode is this many times the clip
    open_share: float = 0.3  # and has this share of the flux under it
    fair_chance: float = 0.1  # there it is the ground, with this chance within placing_reach
    largest_error: float = 40.0  # with a larger error there is no ground
    signal_depth: float = 10.0  # the signal reaches this far below the ground
    top_level: float = 0.65  # and ends where it last has this share of the noise
    top_margin: float = 1.5  # and this much further


WAVEFORMS: Final = WaveformConstants()


@dataclass(frozen=True)
class ClassifiedConstants:
    """The ground from a field of points that are classified as ground."""

    reach: float = 45.0  # the widest gap that is filled, from each side
    track_width: float = 0.6  # in cells: sites that stray less from a line give no slope across it
    first_damping: float = 0.026  # of the slope of the first plane, which measures the roughness
    usual_slope: float = 1.0  # the deviation of slopes, before any is seen
    noise: float = 0.03  # of a site's height, however many points it has
    clustering: float = 0.02  # the share of their variance that more points do not lessen
    partial: float = 3.0  # and the share that is added if they lie in a corner of the site
    unevenness: float = 0.06  # of the ground at a cell's centre, which no plane can follow
    bending: float = 2.0  # a site one cell away has this many times the roughness as its variance
    across_share: float = 0.25  # of the variance along one track, what is added for its sides
    beside: float = 12.0  # and how that grows with the square of the cells from the track
    error_factor: float = 2.9  # ground_error, in deviations of the plane's height


CLASSIFIED: Final = ClassifiedConstants()


@functools.cache
def as_record(table: Any) -> np.record:
    """Return a table as a record of float64, whose fields a kernel reads as attributes."""
    values = asdict(table)
    fields = [(name, "f8", np.shape(value)) for name, value in values.items()]
    record: np.record = np.rec.array([tuple(values.values())], fields)[0]
    return record

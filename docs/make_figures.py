"""Draw the manual's figures into docs/images, from synthetic data: python docs/make_figures.py"""

import io
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

import leafcube as lc

IMAGES = Path(__file__).parent / "images"
FIELD = "h_tdigest"
BBOX = (-76.566, 38.900, -76.546, 38.916)
START, END, POINT = (-76.5645, 38.9155), (-76.558, 38.901), (-76.5555, 38.9085)


def new_figure(width, height):
    return Figure((width, height), dpi=100, layout="compressed")


def canopy_map(_):
    figure = new_figure(7, 5.2)
    lc.write_demo_hive(store := {}, scene="rugged")
    heights = lc.open_hive(store).pixel_metrics(FIELD)
    lc.plot.map(heights, "canopy_height", ax=figure.subplots(), cmap="YlGn", vmin=0, vmax=35)
    return figure


def error_bars(_):
    figure = new_figure(10, 3.8)
    lc.write_demo_hive(store := {}, scene="rugged", times=True)
    heights = lc.open_hive(store).pixel_metrics(pixel_size=250, interval=0.95)
    left, right = figure.subplots(1, 2)
    lc.plot.map(heights, "canopy_height", ax=left, cmap="YlGn")
    lc.plot.map(heights, "canopy_height_se", ax=right, cmap="Oranges", label="Standard error (m)")
    return figure


def sections(hive):
    cube, figure = hive.cube(FIELD, bbox=BBOX), new_figure(11, 3.6)
    left, right = figure.subplots(1, 2, width_ratios=(3, 1))
    lc.plot.transect(cube, START, END, width=40, ax=left)
    lc.plot.profile(cube, POINT, ax=right)
    return figure


def grids(hive):
    native, projected = (hive.canopy(FIELD, bbox=BBOX, crs=crs) for crs in (None, "auto"))
    figure = new_figure(11, 3.7)
    stored, true, north_up = figure.subplots(1, 3)
    style = {"cmap": "YlGn", "vmin": 0, "vmax": 28}
    stored.imshow(native.canopy_height, origin="lower", **style)
    stored.set(
        title="The native array", xlabel="x, to the north-east", ylabel="y, to the north-west"
    )
    lc.plot.map(native, ax=true, title="The same, by lc.plot.map", colorbar=False, **style)
    lc.plot.map(projected, ax=north_up, title='crs="auto"', **style)
    return figure


def outline(word, latitude):
    corners = [(0, 0), (0, 1), (1, 1), (1, 0)]
    return np.array([lc.morton.to_lonlat(word, latitude=latitude, offset=at) for at in corners]).T


def concepts(hive):
    """A hive's leaves, one block's cells, one cell's digest, and the cube of that block."""
    cell = lc.morton.from_lonlat(*POINT, hive.cell_order)
    block = lc.morton.ancestor(cell, hive.cell_order - 3)
    (leaf,) = hive.leaves(ids=[cell])
    ((_, digest),) = lc.read_ragged(leaf.store, FIELD, subtree=cell)
    cube = hive.cube(FIELD, ids=[block], resolution=2)

    figure = Figure((12, 3.8), dpi=100, layout="constrained")
    leaves, cells, centroids = (figure.add_subplot(1, 4, number) for number in (1, 2, 3))
    for each in hive.leaves():
        lon, lat = outline(each.word, hive.latitude)
        leaves.fill(lon, lat, facecolor="#c6dbef" if each == leaf else "#eff3ff", edgecolor="0.3")
        leaves.text(lon.mean(), lat.mean(), each.id, ha="center", va="center", size="x-small")
    leaves.plot(*POINT, "o", color="crimson", markersize=4)
    leaves.set_title("A hive is made of leaves")

    words = lc.morton.from_lonlat(cube.lon, cube.lat, hive.cell_order)
    for word, state in zip(words.flat, cube.mask.values.flat, strict=True):
        colour = "crimson" if word == cell else "#c6dbef" if state == 2 else "white"
        cells.fill(*outline(word, hive.latitude), facecolor=colour, edgecolor="0.3", linewidth=0.5)
    cells.set_title("A leaf is made of cells")
    for ax in (leaves, cells):
        ax.set_aspect(1 / np.cos(np.radians(POINT[1])), adjustable="datalim")
        ax.set_axis_off()

    centroids.plot(np.cumsum(digest[:, 1]), digest[:, 0], ".-", color="crimson", linewidth=0.5)
    centroids.set(
        title="A cell holds a digest", xlabel="Weight so far", ylabel="Centroid's height (m)"
    )
    centroids.spines[["top", "right"]].set_visible(False)

    voxels = figure.add_subplot(1, 4, 4, projection="3d")
    weight = cube.weight.transpose("x", "y", "z").values
    is_cell = np.broadcast_to((words == cell).T[..., None], weight.shape)
    colours = np.where(is_cell, "#dc143cff", "#9ecae118")
    for part in (is_cell, ~is_cell):
        voxels.voxels((weight > 0) & part, facecolors=colours, edgecolor="#40404018", linewidth=0.3)
    voxels.set(title="A cube bins every digest", xticks=[], yticks=[], zticks=[])
    for axis, name in zip((voxels.xaxis, voxels.yaxis, voxels.zaxis), "xyz", strict=True):
        axis.set_label_text(name)
        axis.labelpad = -12
    voxels.set_box_aspect((1, 1, 1.3))
    for ax in (leaves, cells, centroids):
        ax.set_title(ax.get_title(), y=1)
    return figure


def main(folder=IMAGES):
    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        lc.write_demo_hive(scratch)
        hive = lc.open_hive(scratch)
        for draw in (canopy_map, error_bars, sections, grids, concepts):
            draw(hive).savefig(picture := io.BytesIO(), format="png", bbox_inches="tight")
            small = Image.open(picture).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
            small.save(folder / f"{draw.__name__}.png", optimize=True)


if __name__ == "__main__":
    main()

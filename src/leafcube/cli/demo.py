"""``leafcube demo``: the main job, on a made-up hive."""

import hashlib
import io
import json
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from leafcube import _checks
from leafcube.export import export_tensors
from leafcube.hive import open_hive
from leafcube.store import open_store
from leafcube.writers.demo import DemoHive, demo_surfaces, write_demo_hive

_HIVE, _TENSORS, _PICTURE = "hive", "tensors.npz", "canopy.png"
_RECORD = ".leafcube-demo.json"
_UNFINISHED = "unfinished"


def _fingerprint(path: Path) -> str:
    """Return a hash of a file or a folder. Hidden files, which file managers leave, don't count."""
    digest = hashlib.sha256()
    for file in sorted(path.rglob("[!.]*")) if path.is_dir() else [path]:
        if file.is_file():
            with file.open("rb") as content:
                digest.update(hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()


class _Folder:
    """The output folder. A record in it tells the demo's own files from anyone else's."""

    def __init__(self, path: Path) -> None:
        self._path, self._store = path, open_store(path)
        try:
            self._record = dict(json.loads(self._store.read(_RECORD) or "{}"))
        except (ValueError, TypeError):
            self._record = {}
        for name in (_HIVE, _TENSORS, _PICTURE):
            known = self._record.get(name)
            if (path / name).exists() and known not in (_UNFINISHED, _fingerprint(path / name)):
                fault = "has changed since the demo made it" if known else "is not the demo's own"
                raise FileExistsError(
                    f"{path / name} {fault}; move it, or choose another folder with --output"
                )

    def _note(self, name: str, state: str) -> None:
        self._record[name] = state
        self._store.write(_RECORD, json.dumps(self._record).encode())

    @contextmanager
    def making(self, name: str) -> Iterator[Path]:
        self._note(name, _UNFINISHED)
        yield self._path / name
        self._note(name, _fingerprint(self._path / name))


def _draw_rugged_track(ax: Any) -> None:
    """Show the ground that is found along a daytime track, beside the truth and a percentile."""
    store: dict[str, bytes] = {}
    demo = write_demo_hive(store, scene="rugged")
    west, south, east, north = demo.bbox
    strip = west + 0.3 * (east - west), south, west + 0.45 * (east - west), north
    cells = open_hive(store).cell_metrics(demo.field, ["ground", "top", "p5", "weight"], strip)
    # Daytime tracks lean 5° to the east, and their cells hold the most photons.
    along = (cells.lat - south) * 111_020
    across = (cells.lon - west) * 86_630 - 0.0875 * along
    chosen = (across - across[cells.weight.idxmax()]).abs() < 12
    track = cells.assign(along=along)[chosen].sort_values("along")
    truth = demo_surfaces(track.lon, track.lat, "rugged")[0]
    ax.plot(track.along, track.p5, ".", color="0.6", markersize=3, label="5th percentile")
    ax.plot(track.along, track.top, ".", color="seagreen", markersize=3, label="top")
    ax.plot(track.along, track.ground, ".", color="saddlebrown", markersize=4, label="ground")
    ax.plot(track.along, truth, color="black", linewidth=0.5, label="true ground")
    ax.set(xlabel="Distance (m)", ylabel="Height (m)")
    ax.set_title("The rugged scene: one sparse track over steep hills, in daylight noise")
    ax.legend(ncols=4, loc="lower right")


def _picture(root: Path, demo: DemoHive) -> bytes:
    from matplotlib.figure import Figure

    from leafcube import plot

    hive = open_hive(root)
    west, south, east, north = demo.bbox

    def place(across: float, up: float) -> tuple[float, float]:
        return west + across * (east - west), south + up * (north - south)

    start, end, cell = place(0.15, 0.95), place(0.42, 0.2), place(0.42, 0.699)
    canopy, cube = hive.pixel_metrics(demo.field, "canopy_height"), hive.cube(demo.field)
    figure = Figure((11, 11), dpi=120, layout="constrained")
    figure.suptitle("A made-up forest, from a million photons in four leaves", size="x-large")
    axes = figure.subplot_mosaic("MP;TT;RR", width_ratios=(2, 1), height_ratios=(2.4, 1, 1))
    plot.map(canopy, ax=axes["M"], title="Canopy height (grey: no photons)", cmap="YlGn", vmin=0)
    axes["M"].set_facecolor("0.55")
    axes["M"].plot(*zip(start, end, strict=True), color="crimson")
    for name, (lon, lat) in {"A": start, "B": end, "C": cell}.items():
        box = {"boxstyle": "circle", "facecolor": "white", "edgecolor": "crimson"}
        axes["M"].text(lon, lat, name, ha="center", va="center", bbox=box)
    plot.profile(cube, cell, ax=axes["P"], title="The cell at C", color="seagreen")
    plot.transect(cube, start, end, width=40, ax=axes["T"], title="The cube from A to B")
    _draw_rugged_track(axes["R"])
    figure.savefig(picture := io.BytesIO(), format="png")
    return picture.getvalue()


def _next_steps(root: Path, field: str, *, can_draw: bool) -> str:
    word, text = shlex.quote(str(root)), json.dumps(str(root), ensure_ascii=False)
    save = f"tensors {word} {field} -o counts.npz --n-bins 64 --resolution 1"
    draw = f"metrics {word} {field} -o ground.png --metric ground"
    show = 'lc.plot.map(cube).figure.savefig("cube.png")' if can_draw else "print(cube)"
    return f"""
Try next:
  leafcube info {word}
  leafcube {draw if can_draw else save}
or, in Python:
  import leafcube as lc
  cube = lc.open_hive({text}).cube("{field}")
  {show}"""


@click.command()
@click.option(
    "-o",
    "--output",
    default="demo-output",
    show_default=True,
    metavar="FOLDER",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where to write. Only the demo's own, unchanged files are ever replaced.",
)
def command(output: Path) -> None:
    """Write a small synthetic hive, its height tensors, and a picture of its canopy."""
    output = output.expanduser()
    folder = _Folder(output)
    click.echo("Making a synthetic forest.")
    with folder.making(_HIVE) as root:
        demo = write_demo_hive(root, if_exists="replace")
    click.echo(
        f"{root}: {len(demo.leaves)} leaves, with t-digests of photon heights in {demo.field}"
    )
    with folder.making(_TENSORS) as path:
        blocks = export_tensors(root, demo.field, path, compress=True).blocks
    click.echo(f"{path}: {blocks} height tensors with their masks and windows, for numpy.load")
    try:
        _checks.optional_module("matplotlib", "plot", "The picture")
    except ImportError as error:
        click.echo(error)
        click.echo(_next_steps(root, demo.field, can_draw=False))
        return
    with folder.making(_PICTURE) as path:
        open_store(path).write("", _picture(root, demo))
    click.echo(f"{path}: a canopy map, a transect, one cell's profile, and a noisy track")
    click.echo(_next_steps(root, demo.field, can_draw=True))

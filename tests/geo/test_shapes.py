"""Vector files as people save them give their shapes, and their columns unchanged."""

import json

import geopandas
import pandas as pd
import pytest
import shapely
from click.testing import CliRunner

import leafcube as lc
from leafcube.cli import main

LON, LAT = -76.56, 38.89
HERE, AWAY = (shapely.Point(LON + east, LAT).buffer(0.01) for east in (0, 1))
LARGE = 19640513500108371


@pytest.fixture(scope="module")
def hive():
    lc.write_hive(root := {}, [LON], [LAT], [120.0])
    return lc.open_hive(root)


def weights(hive, polygons):
    return hive.polygon_metrics("h_tdigest", polygons, "weight")


@pytest.mark.parametrize("case", [str.lower, str.upper, str])
def test_geojson_keeps_its_properties_however_its_types_are_spelled(hive, case):
    shape = {"type": case("Polygon"), "coordinates": HERE.__geo_interface__["coordinates"]}
    feature = {"type": case("Feature"), "properties": {"stand": "7a"}, "geometry": shape}
    for given in (feature, [feature], {"type": case("FeatureCollection"), "features": [feature]}):
        assert weights(hive, given)[["stand", "weight"]].to_numpy().tolist() == [["7a", 1]]
        assert len(hive.cell_metrics("h_tdigest", "weight", geometry=given)) == 1


def test_positions_may_have_heights_and_measures_or_not(hive):
    ring = [[LON - 1, LAT - 1], [LON + 1, LAT - 1, 5], [LON, LAT + 1, 5, 1.6e9]]
    assert weights(hive, {"type": "Polygon", "coordinates": [ring]}).weight.item() == 1


@pytest.mark.parametrize("name", ["a.gpkg", "a.shp", "a.fgb", "a.geojson", "a.parquet"])
def test_integers_beside_nulls_are_not_rounded(hive, tmp_path, name):
    columns = {"shot": pd.array([LARGE, None]), "plot": [1, 2], "area": [0.5, None]}
    frame = geopandas.GeoDataFrame(columns, geometry=[HERE, AWAY], crs=4326)
    if name.endswith("parquet"):  # without pandas' own notes, as other programs write it
        import pyarrow.parquet

        frame.to_parquet(path := tmp_path / name)
        table = pyarrow.parquet.read_table(path)
        bare = table.replace_schema_metadata({b"geo": table.schema.metadata[b"geo"]})
        pyarrow.parquet.write_table(bare, path)
    else:
        frame.to_file(path := tmp_path / name)
    table = weights(hive, path).sort_values("plot")
    assert table.shot.tolist() == [LARGE, pd.NA]
    assert (table["plot"].dtype, table["area"].dtype) == ("int64", "float64")


def test_ids_beyond_64_bits_and_missing_properties(hive):
    shape = json.loads(shapely.to_geojson(HERE))
    rows = [{"id": 2**70, "shot": LARGE, "wet": True}, {}]
    table = weights(hive, [{"type": "Feature", "geometry": shape, "properties": p} for p in rows])
    assert table.loc[0, list(rows[0])].to_dict() == rows[0]
    assert table.loc[1, list(rows[0])].isna().all()


@pytest.mark.filterwarnings("ignore:the selection holds no data")
def test_a_layer_is_chosen_by_its_shapes_or_by_its_name(hive, tmp_path):
    path = tmp_path / "forest.gpkg"
    for name, shape in (("trees", HERE.centroid), ("new", AWAY)):
        geopandas.GeoDataFrame({"own": [name]}, geometry=[shape], crs=4326).to_file(
            path, layer=name
        )
    assert weights(hive, f"{path}:new").own.item() == "new"
    assert weights(hive, path).own.item() == "new"
    geopandas.GeoDataFrame({"own": ["old"]}, geometry=[HERE], crs=4326).to_file(path, layer="o ld")
    with pytest.warns(lc.LeafcubeWarning, match="forest.gpkg:o ld"):
        assert weights(hive, path).own.item() == "new"
    for named in (f"{path}:o ld", f"{path}|layername=o ld", f"{path.as_uri()}:o ld"):
        assert weights(hive, named).weight.item() == 1
        assert len(hive.cell_metrics("h_tdigest", "weight", geometry=named)) == 1
    with pytest.raises(ValueError, match="no layer 'young'; it has trees, new, o ld"):
        weights(hive, f"{path}:young")


def test_the_command_line_finds_the_layer_of_points(tmp_path):
    lc.write_hive(root := tmp_path / "hive", [LON], [LAT], [120.0])
    for name, shape in (("stands", HERE), ("trees", shapely.Point(LON, LAT))):
        frame = geopandas.GeoDataFrame({"own": [name]}, geometry=[shape], crs=4326)
        frame.to_file(path := tmp_path / "forest.gpkg", layer=name)
    for flag, given, own in (
        ("--points", path, "trees"),
        ("--points", f"{path}:trees", "trees"),
        ("--polygons", f"{path}:stands", "stands"),
    ):
        words = ["metrics", root, "-m", "weight", flag, given, "-o", tmp_path / "out.csv"]
        assert CliRunner().invoke(main, list(map(str, words))).exit_code == 0
        assert pd.read_csv(tmp_path / "out.csv")[["own", "weight"]].to_numpy().tolist() == [
            [own, 1]
        ]
    before = path.read_bytes()
    words = ["metrics", root, "--polygons", f"{path}:stands", "-o", path]
    assert CliRunner().invoke(main, list(map(str, words))).exit_code != 0
    assert path.read_bytes() == before

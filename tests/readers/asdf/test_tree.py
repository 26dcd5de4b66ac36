"""The YAML tree, paths, references, other files and the listing."""

import datetime

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import leafcube as lc
from tests.readers.asdf.support import NDARRAY, block, file_bytes, node, opened
from tests.support.webserver import WebServer


def marked(number):
    return f"{NDARRAY} [{number}]"


PATHS = f"""
list: [{marked(0)}, {marked(1)}, [{marked(2)}]]
keys: {{7: {marked(3)}, '8': {marked(4)}, 00000011: {marked(5)},
  no: {marked(6)}, '[0]': {marked(7)}}}
a/b: {{"it's": {marked(8)}, '': {marked(9)}, "'": {marked(10)}}}
both: {{1: {marked(11)}, '1': {marked(12)}}}
unknown: !<asdf://example.org/thing-1.0.0> {{value: &shared {marked(13)}}}
alias: *shared
forward: {{$ref: '#/back~0ward'}}
back~ward: {{$ref: '#/a~1b'}}
"""


@pytest.mark.parametrize(
    ("path", "number"),
    {
        "list/0": 0,
        "/list/1/": 1,
        "list/[-1]/[0]": 2,
        "list/-3": 0,
        "keys/7": 3,
        "keys/8": 4,
        "keys/00000011": 5,
        "keys/9": 5,
        "keys/no": 6,
        "keys/'[0]'": 7,
        "'a/b'/it's": 8,
        '"a/b"/""': 9,
        "both/1": 12,
        "unknown/value": 13,
        "alias": 13,
        "forward/it's": 8,
    }.items(),
)
def test_paths(path, number):
    assert opened(file_bytes(PATHS)).get_ndarray(path)[0] == number


def test_every_listed_path_leads_to_its_array():
    file = opened(file_bytes(PATHS))
    numbers = [int(array[0]) for array in file.arrays.values()]
    assert numbers == [*range(14), 13, 8, 9, 10, 8, 9, 10]
    assert [file.get_ndarray(path)[0] for path in file.arrays] == numbers


@pytest.mark.parametrize(
    "path",
    ["nope", "list/3", "list/-4", "list/'0'", "keys/[7]", "list[0]", "a/b", "list//0", "alias/0/0"],
)
def test_a_missing_path_is_a_key_error(path):
    with pytest.raises(KeyError):
        opened(file_bytes(PATHS)).get_ndarray(path)


@pytest.mark.parametrize("path", ["", "/", "list", "unknown", "alias/0", 3])
def test_a_node_that_is_no_array_is_a_type_error(path):
    with pytest.raises(TypeError):
        opened(file_bytes(PATHS)).get_ndarray(path)


def test_tags_aliases_merges_and_references_in_the_tree():
    tree = opened(
        file_bytes(f"""{PATHS}
base: &base {{x: 1, y: 2}}
merged: {{x: 0, <<: [*base, {{y: 9, z: 3}}], '<<': 4}}
unit: !unit/unit-1.0.0 10
code: !!python/object/apply:builtins.print [hello]
times: [! '2020-01-02 03:04:05', 2020-13-45]
loop: &loop [*loop]
dangling: {{$ref: '#/nowhere'}}
""")
    ).tree
    assert tree.tag == "tag:stsci.edu:asdf/core/asdf-1.1.0"
    assert tree["unknown"].tag == "asdf://example.org/thing-1.0.0"
    assert tree["alias"] is tree["unknown"]["value"]
    assert tree["forward"] is tree["a/b"]
    assert tree["merged"] == {"x": 0, "y": 2, "z": 3, "<<": 4}
    assert (tree["unit"], tree["unit"].tag) == ("10", "tag:stsci.edu:asdf/unit/unit-1.0.0")
    assert tree["code"] == ["hello"]
    assert tree["times"] == [datetime.datetime(2020, 1, 2, 3, 4, 5), "2020-13-45"]
    assert tree["loop"][0] is tree["loop"]
    assert tree["dangling"] == {"$ref": "#/nowhere"}


@given(st.lists(st.from_regex(r"[-+]?[0-9._:exbo]{1,6}[0-9]|yes|Off|~|y|\.inf", fullmatch=True)))
def test_scalars_follow_yaml_1_1(words):
    text = "a:\n" + "".join(f"- {word}\n" for word in words)
    assert repr(opened(file_bytes(text)).tree) == repr(yaml.safe_load(text))


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: b"\xef\xbb\xbf" + text,
        lambda text: text.rstrip(),
        lambda text: text + b"\n\n\0\0",
        lambda text: text.replace(b"%YAML", b"# a comment\n" * 9000 + b"%YAML"),
    ],
)
def test_files_as_editors_save_them(save):
    file = opened(save(file_bytes(f"é: |\n  ...\n  x\na: {marked(5)}")))
    assert (file.tree["é"], file.get_ndarray("a")[0]) == ("...\nx\n", 5)


@pytest.mark.parametrize("shift", range(-20, 4))
def test_a_tree_that_ends_at_the_edge_of_the_first_read(shift):
    tree = f"a: {node()}\nb: "
    padding = "x" * (2**16 + shift - len(file_bytes(tree)))
    assert opened(file_bytes(tree + padding, block(b"abcd"))).get_ndarray("a").data() == b"abcd"


def test_the_listing_shows_each_array_and_survives_a_damaged_one(tmp_path):
    tree = f'sci: {node("int16", (1, 2), mask=0)}\n"\\e[2J": {marked(1)}\nbad: {node(source=5)}'
    (tmp_path / "a.asdf").write_bytes(file_bytes(tree, block(b"abcd")))
    with lc.open_asdf(tmp_path / "a.asdf") as file:
        assert str(file) == repr(file)
        assert str(file).splitlines() == [
            f"ASDF file {tmp_path}/a.asdf, standard 1.6.0, 3 arrays",
            "  path       shape   dtype          storage   compression",
            "  sci        (1, 2)  int16, masked  internal  none",
            "  '\\x1b[2J'  (1,)    int64          inline    none",
            "  bad        unreadable: there is no block 5: the file has 1",
        ]
    many = opened(file_bytes(f"a: [{', '.join(map(marked, range(50)))}]"))
    assert ("a/49" in str(many), "a/49" in repr(many), "20 more" in repr(many)) == (
        True,
        False,
        True,
    )


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "own" / "sub").mkdir(parents=True)
    for name in "own/in side.asdf", "own/sub/deep.asdf", "own-not.asdf":
        (tmp_path / name).write_bytes(file_bytes(f"x: {node()}", block(b"abcd")))
    (tmp_path / "own" / "link.asdf").symlink_to(tmp_path / "own-not.asdf")
    return tmp_path


def referring(folder, uri):
    tree = f"block: {node(source=repr(uri))}\nnode: {{$ref: '{uri}#/x'}}"
    (folder / "own" / "main.asdf").write_bytes(file_bytes(tree))
    return folder / "own" / "main.asdf"


@pytest.mark.parametrize("path", ["block", "node"])
@pytest.mark.parametrize("uri", ["in%20side.asdf", "./sub/deep.asdf", "sub/../in side.asdf"])
def test_other_files_in_the_folder_are_read(folder, uri, path):
    with WebServer(folder) as server:
        for url in referring(folder, uri), f"{server.url}/own/main.asdf":
            assert lc.open_asdf(url).get_ndarray(path)[:].tobytes() == b"abcd"


@pytest.mark.parametrize("path", ["block", "node"])
@pytest.mark.parametrize(
    "uri",
    [
        "../own-not.asdf",
        "sub/../../own-not.asdf",
        "%2e%2e%2fown-not.asdf",
        "link.asdf",
        "{folder}/own-not.asdf",
        "{folder}/own/../own-not.asdf",
        "file://{folder}/own-not.asdf",
        "{server}/own-not.asdf",
    ],
)
def test_files_outside_the_folder_need_permission(folder, uri, path):
    with WebServer(folder) as server:
        main = referring(folder, uri.format(folder=folder, server=server.url))
        with pytest.raises(lc.FormatError, match="outside the folder.*allow_outside"):
            lc.open_asdf(main).get_ndarray(path).read_all()
        assert not server.requests
        assert lc.open_asdf(main, allow_outside=True).get_ndarray(path)[:].tobytes() == b"abcd"


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_a_remote_file_never_leads_to_a_local_one(folder, scheme):
    referring(folder, f"{scheme}{folder}/own-not.asdf")
    with WebServer(folder) as server, pytest.raises(lc.FormatError, match="local path"):
        lc.open_asdf(f"{server.url}/own/main.asdf", allow_outside=True).arrays["block"].read_all()


def test_other_files_that_cannot_be_read(folder):
    with pytest.raises(FileNotFoundError, match="absent.asdf"):
        lc.open_asdf(referring(folder, "absent.asdf")).get_ndarray("block").read_all()
    with pytest.raises(lc.FormatError, match="FITS"):
        lc.open_asdf(referring(folder, "fits:SCI,1")).get_ndarray("block").read_all()
    with pytest.raises(lc.FormatError, match="main.asdf: there is no block 0"):
        lc.open_asdf(referring(folder, "main.asdf")).get_ndarray("block").read_all()


def test_more_external_files_than_stay_open(tmp_path):
    lc.write_asdf(
        tmp_path / "a.asdf", {"a": [np.array([n]) for n in range(80)]}, storage="external"
    )
    arrays = lc.open_asdf(tmp_path / "a.asdf").tree["a"]
    assert [array[0] for array in arrays * 2] == [*range(80)] * 2


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"threads": 0}, ValueError),
        ({"cache_bytes": -1}, ValueError),
        ({"max_decoded_bytes": 1.5}, TypeError),
        ({"allow_outside": "/data"}, TypeError),
    ],
)
def test_bad_options(options, error):
    with pytest.raises(error, match=next(iter(options))):
        opened(file_bytes(""), **options)

"""Which version of a leaf is committed, and whether it still is."""

from leafcube.errors import FormatError, NoListingError, ObjectChangedError
from leafcube.formats.hive.manifest import MANIFEST
from leafcube.formats.hive.stamp import Coverage, Stamp, parse_stamp
from leafcube.formats.zarr.array import ZARR_2
from leafcube.readers.zarr.shards import is_zarr_2
from leafcube.store import StorageOptions, Store, StoreLike, open_store


class Commit:
    """A leaf's stamp as it stood when it was read. Making one costs a request, or two."""

    def __init__(self, root: Store) -> None:
        self.root = root
        self.store = root
        """The folder of the arrays: the root, or the version that its stamp points to."""
        self.stamp: Stamp | None = None
        """None if the leaf is absent or uncommitted, or the store is flat."""
        self._document = root.object("zarr.json")
        try:
            self._content: bytes | None = bytes(self._document.read())
        except FileNotFoundError:
            self._content = None
            return
        self.stamp = parse_stamp(self._content, self._document.name)
        if self.stamp is not None and self.stamp.current is not None:
            self.store = root.child(self.stamp.current)
            content = self.store.read("zarr.json")
            name = self.store.object("zarr.json").name
            self.stamp = None if content is None else parse_stamp(content, name)

    @property
    def coverage(self) -> Coverage | None:
        return self.stamp.coverage if self.stamp else None

    def confirm(self) -> None:
        """Raise unless the stamp is as it was, so that all read since belongs to one version."""
        if self.stamp is None:
            return
        try:
            unchanged = bytes(self._document.read()) == self._content
        except ObjectChangedError:
            unchanged = False
        if not unchanged:
            raise ObjectChangedError(f"the leaf {self.root.name} was replaced while it was read")

    def refuse_if_no_leaf(self) -> None:
        """Raise if the store is plainly something else, or nothing."""
        if self._content is not None:
            return
        if self.root.read(MANIFEST) is not None:
            raise ValueError(f"{self.root.name} is a hive's root, not a leaf; use open_hive")
        if is_zarr_2(self.root):
            raise FormatError(f"{self.root.name} {ZARR_2}")
        try:
            empty = not self.root.list()
        except NoListingError:
            empty = True
        if empty:
            raise FileNotFoundError(f"no leaf at {self.root.name}: it has no zarr.json")

    def uncommitted(self) -> FormatError:
        """Return the error for reading this leaf without a stamp."""
        return FormatError(
            f"{self.store.name} is an uncommitted leaf: it has no commit stamp, so its writer may "
            "not have finished; pass allow_uncommitted=True to read it anyway"
        )


def has_exact_occupancy(store: StoreLike, *, storage_options: StorageOptions = None) -> bool:
    """Tell whether a leaf records exactly which of its cells were observed.

    If it does, a 0 in a mask means "never observed" and a 1 "observed, but empty in this field".
    If not, there are no 1s. A store that does not exist is a ``FileNotFoundError``.

    Examples
    --------
    >>> import leafcube as lc
    >>> _ = lc.write_hive("occupancy", [-76.56], [38.89], [12.0])
    >>> lc.has_exact_occupancy(lc.open_hive("occupancy").leaves()[0])
    True
    """
    commit = Commit(open_store(store, storage_options))
    commit.refuse_if_no_leaf()
    coverage = commit.coverage
    if coverage is None or coverage.sidecar is None:
        return coverage is not None and coverage.encoding == "full"
    try:
        commit.store.object(coverage.sidecar).read_upto(0, 1)
    except FileNotFoundError:
        return False
    return True

"""``ArrayEncoder``: check, choose, then write or leave everything as it was."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import zarr
from numpy.typing import ArrayLike, NDArray

from leafcube._checks import integer
from leafcube._warnings import warn
from leafcube.encoding.choosing import CHOLESKY_HALVES, choose
from leafcube.encoding.kinds import EncodingMode, SemanticType
from leafcube.encoding.registry import ArrayRefRegistry, content_hash
from leafcube.encoding.request import (
    EncoderSettings,
    EncodingRequest,
    Options,
    as_mode,
    as_semantic_type,
    not_negative,
    numeric_array,
)
from leafcube.encoding.schemes import references
from leafcube.encoding.schemes.cholesky import plan_split
from leafcube.encoding.schemes.lut import worthwhile_lut
from leafcube.encoding.slack import coordinate_slack, positive_scalar_slack
from leafcube.encoding.storage.transaction import Transaction
from leafcube.encoding.storage.writer import Writer, add_parents, node_path


@dataclass(frozen=True)
class EncodingReport:
    """What ``encode`` stored. The errors are measured over every value, after decoding."""

    encoding: str
    """The encoding's name, such as ``"geolog_scalar_uint16"``."""
    stored_bytes: int
    """The size of the array's chunks and metadata, after compression."""
    max_abs_error: float
    """The largest ``abs(decoded - value)``, in the data's units."""
    max_rel_error: float
    """The largest ``abs(decoded - value) / abs(value)``; infinite if a zero has moved."""


class ArrayEncoder:
    """Writes arrays to a Zarr group, choosing each one's encoding from what it means.

    Parameters
    ----------
    broadcast_rtol, broadcast_atol
        Rows within ``atol + rtol * abs(first row)`` of the first are stored as that one row.
    float16_allowed
        Whether float16 may stand in for float32.
    lut_json_max_bytes
        The most that a look-up table of over 256 entries may add to the attributes.

    Examples
    --------
    >>> import numpy as np, zarr, leafcube as lc
    >>> root, encoder = zarr.group(), lc.encoding.ArrayEncoder()
    >>> flux = np.geomspace(1e-3, 1e3, 10_000, dtype="float32")
    >>> report = encoder.encode(flux, root, "flux", "positive_scalar", max_rel_error=0.03)
    >>> report.encoding, round(report.max_rel_error, 3)
    ('geolog_scalar_uint8', 0.028)
    """

    def __init__(
        self,
        broadcast_rtol: float = 0.0,
        broadcast_atol: float = 0.0,
        float16_allowed: bool = False,
        lut_json_max_bytes: int = 524288,
    ) -> None:
        self._settings = EncoderSettings(
            not_negative("broadcast_rtol", broadcast_rtol),
            not_negative("broadcast_atol", broadcast_atol),
            bool(float16_allowed),
            int(not_negative("lut_json_max_bytes", lut_json_max_bytes)),
        )
        self._registry = ArrayRefRegistry()

    def encode(
        self,
        data: ArrayLike,
        zarr_group: zarr.Group,
        name: str,
        semantic_type: SemanticType | str,
        mode: EncodingMode | str = EncodingMode.AUTO,
        n_elements: int | None = None,
        bounds: tuple[float, float] | None = None,
        positive_scalar_encoding: Literal["linear", "log"] = "linear",
        custom_encoder: str | None = None,
        color_mode: Literal["sdr", "hdr"] | None = None,
        chunks: tuple[int, ...] | int | None = None,
        compressor: Any = None,
        deduplicate: bool = True,
        allow_lut: bool = True,
        positive_scalar_bits: Literal[8, 16] | None = None,
        *,
        max_abs_error: float | None = None,
        max_rel_error: float | None = None,
    ) -> EncodingReport:
        """Store ``data`` as the member ``name`` of the group, replacing any that is there.

        Parameters
        ----------
        data
            An array of finite numbers, of any shape; per-channel encodings take its last axis as
            the columns. With ``n_elements``, also one number, or a colour as a tuple.
        semantic_type, mode
            What the array means and how hard to shrink it: members of the enums, or their values.
        n_elements
            How many rows a number, a colour or a one-row array stands for.
        bounds
            The ends of the scale of a BOUNDED_SCALAR, which the data must not pass.
        positive_scalar_encoding, positive_scalar_bits
            ``"log"`` forces a logarithmic scale on a POSITIVE_SCALAR, and 8 forces an 8-bit one.
        custom_encoder
            The encoding's name, in CUSTOM mode.
        color_mode
            For float colours: ``"sdr"`` if they end at 1, else ``"hdr"``.
        chunks, compressor
            By default zarr picks the chunks and nothing is compressed. A compressor is
            ``WIDTH_AWARE_DEFAULT``, ``"auto"``, a numcodecs codec or a Zarr 3 codec.
        deduplicate
            Whether an array that this encoder has already stored may become a reference.
        allow_lut
            Whether an array of few distinct values may become a look-up table.
        max_abs_error, max_rel_error
            Choose the smallest encoding under which every value, once decoded, is within this
            much of the original, or this fraction of it; else an exact one. If both are given,
            both hold. A relative bound keeps zeros exact.

        Raises
        ------
        ValueError
            If the data is not what ``semantic_type`` says, or a cast would overflow. After this
            or any other error, the store and the encoder are as they were.
        """
        options = Options.checked(
            semantic_type,
            mode,
            bounds=bounds,
            positive_scalar_encoding=positive_scalar_encoding,
            positive_scalar_bits=positive_scalar_bits,
            custom_encoder=custom_encoder,
            color_mode=color_mode,
            allow_lut=allow_lut,
            max_abs_error=max_abs_error,
            max_rel_error=max_rel_error,
        )
        path, store = node_path(zarr_group, name), str(zarr_group.store)
        plan = choose(EncodingRequest.checked(data, n_elements, options, self._settings))
        key: Hashable | None = None
        if deduplicate and plan.data.size and not plan.stands_in:
            digest = content_hash(plan.data)
            key = (digest, plan.data.shape, plan.data.dtype.str, options)
            target = self._registry._find(store, key)
            if target is not None and not references.is_within(target, path):
                reference = references.refer(plan, digest, zarr_group, target)
                if reference is not None:
                    plan, key = reference, None
        writer = Writer(plan, zarr_group.metadata.zarr_format, chunks, compressor)
        (report,) = _write(zarr_group, {path: writer})
        self._registry._record(store, path, key)
        return report

    def encode_cholesky_split(
        self,
        zarr_group: zarr.Group,
        diag: ArrayLike,
        offdiag: ArrayLike,
        ndim: int,
        mode: EncodingMode | str = EncodingMode.AUTO,
        *,
        diag_name: str = "cholesky_factors_diag",
        offdiag_name: str = "cholesky_factors_offdiag",
        n_elements: int | None = None,
        chunks_diag: tuple[int, ...] | int | None = None,
        chunks_offdiag: tuple[int, ...] | int | None = None,
        compressor: Any = None,
        certificate_threshold: float = 0.05,
    ) -> tuple[EncodingReport, ...]:
        """Store Cholesky factors as two arrays, both or neither; return a report for each.

        ``diag`` is (N, ndim) and ``offdiag`` (N, ndim * (ndim - 1) / 2), the strict lower
        triangle row by row; for ``ndim=1`` it is not written. AUTO takes the first of 8 bits, 16
        bits and float32 that keeps 95% of the covariances within ``certificate_threshold``, in
        relative Frobenius norm, and warns if that is not 8 bits. MEMORY always takes 8 bits.

        Examples
        --------
        >>> import numpy as np, zarr, leafcube as lc
        >>> diag = np.linspace(1, 2, 2000).reshape(1000, 2)
        >>> encoder = lc.encoding.ArrayEncoder()
        >>> reports = encoder.encode_cholesky_split(zarr.group(), diag, diag[:, :1] - 1.5, 2)
        >>> [report.encoding for report in reports]
        ['log_perchannel_u8', 'signed_log_perchannel_u8']
        """
        ndim, mode = integer("ndim", ndim, 1), _without_custom(mode, "the Cholesky split")
        threshold = not_negative("certificate_threshold", certificate_threshold)
        arrays = numeric_array("diag", diag), numeric_array("offdiag", offdiag)
        shapes, columns = [array.shape for array in arrays], [(ndim,), (ndim * (ndim - 1) // 2,)]
        if [shape[1:] for shape in shapes] != columns:
            wanted = f"(N, {ndim}) and (N, {columns[1][0]})"
            raise ValueError(f"diag and offdiag must have the shapes {wanted}, got {shapes}")
        rows = {shapes[0][0], shapes[1][0]}
        if len(rows) > 1 and rows != {1, n_elements or None}:
            raise ValueError(f"diag and offdiag must have as many rows, got the shapes {shapes}")
        paths = [node_path(zarr_group, name) for name in (diag_name, offdiag_name)[:ndim]]
        if ndim > 1 and references.is_within(*sorted(paths, key=len, reverse=True)):
            raise ValueError(f"{diag_name!r} and {offdiag_name!r} would overwrite each other")
        halves = [
            EncodingRequest.checked(array, n_elements, Options.checked(kind, mode), self._settings)
            for array, kind in zip(arrays[:ndim], CHOLESKY_HALVES, strict=False)
        ]
        plans = zip(
            paths, plan_split(halves, threshold), (chunks_diag, chunks_offdiag), strict=False
        )
        writers = {
            path: Writer(plan, zarr_group.metadata.zarr_format, chunks, compressor)
            for path, plan, chunks in plans
        }
        return _write(zarr_group, writers)

    def encodes_as_lut(self, data: ArrayLike, semantic_type: SemanticType | str) -> bool:
        """Say whether ``data`` has few enough distinct values, or colours, for a look-up table.

        This is that rule alone: it checks nothing and knows of no mode, broadcast or reference.
        """
        array, kind = np.atleast_1d(numeric_array("data", data)), as_semantic_type(semantic_type)
        return worthwhile_lut(array, kind, self._settings.lut_json_max_bytes) is not None

    def coordinate_round_trip_slack(
        self, data: ArrayLike, mode: EncodingMode | str, *, allow_lut: bool = True
    ) -> NDArray[np.float64] | None:
        """Return how far storing ``data`` as COORDINATE can move each column, in its units.

        None means that nothing moves, or that the data is 1-D, empty or not finite. CUSTOM mode
        is a ``ValueError``.
        """
        mode = _without_custom(mode, "a slack query")
        options = Options.checked(SemanticType.COORDINATE, mode, allow_lut=allow_lut)
        request = self._query(data, options)
        return None if request is None or request.data.ndim < 2 else coordinate_slack(request)

    def positive_scalar_round_trip_slack(
        self,
        data: ArrayLike,
        mode: EncodingMode | str,
        *,
        positive_scalar_encoding: Literal["linear", "log"] = "linear",
        positive_scalar_bits: Literal[8, 16] | None = None,
        allow_lut: bool = True,
    ) -> float | None:
        """Return how much storing ``data`` as POSITIVE_SCALAR can make any value grow.

        None means that none grows, or that the data is empty, not finite or negative. CUSTOM
        mode is a ``ValueError``.
        """
        custom = as_mode(mode) is EncodingMode.CUSTOM
        options = Options.checked(
            SemanticType.POSITIVE_SCALAR,
            EncodingMode.AUTO if custom else mode,
            positive_scalar_encoding=positive_scalar_encoding,
            positive_scalar_bits=positive_scalar_bits,
            allow_lut=allow_lut,
        )
        request = self._query(data, options)
        if request is None or request.ranges.smallest < 0:
            return None
        _without_custom(mode, "a slack query")
        return positive_scalar_slack(request) or None

    def reset(self) -> None:
        """Forget the arrays written so far, so that none becomes a reference's target."""
        self._registry.clear()

    def snapshot(self) -> object:
        """Return an opaque copy of the encoder's memory of the arrays written so far."""
        return self._registry.snapshot()

    def restore(self, state: object) -> None:
        """Go back to a ``snapshot``, which stays usable. The store is not touched."""
        self._registry.restore(state)

    def _query(self, data: ArrayLike, options: Options) -> EncodingRequest | None:
        array = np.atleast_1d(numeric_array("data", data))
        request = EncodingRequest(array, len(array), options, self._settings)
        return request if array.size and request.ranges.finite else None


def _without_custom(mode: Any, purpose: str) -> EncodingMode:
    if as_mode(mode) is EncodingMode.CUSTOM:
        raise ValueError(f"{purpose} takes AUTO, PRECISION or MEMORY mode, not CUSTOM")
    return as_mode(mode)


def _write(group: zarr.Group, writers: dict[str, Writer]) -> tuple[EncodingReport, ...]:
    """Write every array to its path, or none of them."""
    for path, writer in writers.items():
        if writer.plan.warning:  # first, since the caller may have made warnings errors
            warn(f"{path}: {writer.plan.warning}")
    reports = []
    with Transaction(group) as transaction:
        for path, writer in writers.items():
            add_parents(transaction, group, path)
            old = transaction.contents(path)
            references.rehome(transaction, path, old)
            references.mark_target(transaction, writer.plan)
            stored_bytes, errors = writer.write(transaction, path, old)
            reports.append(EncodingReport(writer.plan.encoding["name"], stored_bytes, *errors))
    return tuple(reports)

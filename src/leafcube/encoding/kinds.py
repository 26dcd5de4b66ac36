"""What an array means, and how hard to shrink it."""

from enum import StrEnum


class SemanticType(StrEnum):
    """What an array holds. It steers the choice of encoding and is not stored.

    Examples
    --------
    >>> import leafcube as lc
    >>> lc.encoding.SemanticType.POSITIVE_SCALAR.value
    'positive_scalar'
    """

    COORDINATE = "coordinate"
    """Positions, one axis per column."""
    COLOR = "color"
    """uint8 or uint16 channels, or floats with ``color_mode`` ``"sdr"`` (0 to 1) or ``"hdr"``."""
    BOUNDED_SCALAR = "bounded_scalar"
    """Values of either sign in a known range."""
    POSITIVE_SCALAR = "positive_scalar"
    """Values from zero up, possibly over many orders of magnitude."""
    CHOLESKY = "cholesky"
    """Packed Cholesky factors of covariances."""
    CHOLESKY_DIAG = "cholesky_diag"
    """The factors' diagonals."""
    CHOLESKY_OFFDIAG = "cholesky_offdiag"
    """The factors' strict lower triangles."""
    INDEX = "index"
    """Integers from zero up, kept exactly."""


class EncodingMode(StrEnum):
    """How much precision to trade for size.

    Examples
    --------
    >>> import leafcube as lc
    >>> lc.encoding.EncodingMode("memory")
    <EncodingMode.MEMORY: 'memory'>
    """

    AUTO = "auto"
    """Quantize to 8 or 16 bits, by the type and the data's range."""
    PRECISION = "precision"
    """Store float32, and never quantize."""
    MEMORY = "memory"
    """As AUTO, but with 8 bits for the logarithmic encodings."""
    CUSTOM = "custom"
    """Use the encoding named by ``custom_encoder``."""

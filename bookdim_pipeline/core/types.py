"""Type aliases that several packages share."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

type Row = dict[str, Any]
type Floats = NDArray[np.float64]

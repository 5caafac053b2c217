"""The interface that every encoder implements."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray


class Encoded(NamedTuple):
    vectors: NDArray[np.float32]  # one unit-length row per text
    truncated: NDArray[np.bool_]  # whether each text exceeded the token limit


class Encoder(Protocol):
    def encode(self, texts: Sequence[str]) -> Encoded: ...

"""The ranking model: score = log P(read) + power * log P(like)."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bookdim_pipeline.picks.features import CONTENT_FEATURE_NAMES, FEATURE_NAMES
from bookdim_pipeline.ratings.data import Floats32

HIDDEN_UNITS = 16
LIST_LENGTH = 20  # The cutoff k at which the ranker is tuned and evaluated.
DEFAULT_WEIGHTS = {
    "arcsinh_ease_score": 1.2,
    "arcsinh_neighbour_score": 0.6,
    "log_author_history_count": 0.5,
    "log_rating_count": 0.3,
    "log_author_rating_count": -0.2,
    "mean_subject_cosine": 0.3,
    "mean_description_cosine": 0.15,
    "max_subject_cosine": 0.5,
    "max_description_cosine": 0.1,
}


class Ranker(NamedTuple):
    """An MLP with a skip connection for P(read), and a logistic regression for P(like).

    The field names are keys in the footer of book_links.

    Attributes:
        direct: The skip connection's weights. The last is the bias.
        inner: The weights from the features and the bias to the hidden layer.
        outer: The weights from the hidden layer to the logit.
        liking: The slope and intercept of the logit of P(like), given the predicted rating.
        power: The exponent of P(like).
    """

    direct: Floats32
    inner: Floats32
    outer: Floats32
    liking: Floats32
    power: Floats32

    def predict_read_logit(self, features: Floats32) -> Floats32:
        hidden_activations = np.tanh(features @ self.inner[:-1] + self.inner[-1])
        skip_logits = features @ self.direct[:-1] + self.direct[-1]
        return np.asarray(skip_logits + hidden_activations @ self.outer)

    def predict_log_read(self, features: Floats32) -> Floats32:
        return -compute_softplus(-self.predict_read_logit(features))

    def predict_log_like(self, predicted_stars: Floats32) -> Floats32:
        return -compute_softplus(-(self.liking[0] * predicted_stars + self.liking[1]))

    def compute_scores(self, features: Floats32, predicted_stars: Floats32) -> Floats32:
        """Return log P(read) + power * log P(like) for each row of `features`."""
        log_like = self.predict_log_like(predicted_stars)
        return np.asarray(self.predict_log_read(features) + self.power * log_like)

    def to_dict(self) -> dict[str, Any]:
        return {name: array.tolist() for name, array in self._asdict().items()}


def compute_softplus(logits: Floats32) -> Floats32:
    """Return `np.logaddexp(0, logits)`, from functions that NumPy vectorizes."""
    return np.asarray(np.maximum(logits, 0) + np.log(1 + np.exp(-np.abs(logits))))


def select_top_indices(scores: NDArray[np.floating]) -> NDArray[np.intp]:
    """Return the indices of the LIST_LENGTH highest `scores`, in descending order of score."""
    indices = np.argpartition(-scores, min(LIST_LENGTH, len(scores)) - 1)[:LIST_LENGTH]
    return indices[np.argsort(-scores[indices])]


def load_ranker(parameters: Mapping[str, Any]) -> Ranker:
    """Build a Ranker from the output of `Ranker.to_dict`."""
    return Ranker(**{name: np.array(values, np.float32) for name, values in parameters.items()})


def build_default_ranker(has_content: bool) -> Ranker:
    """Return the prior mean for training, which is also the ranker for too small a training set."""
    names = FEATURE_NAMES + CONTENT_FEATURE_NAMES * has_content
    return load_ranker(
        {
            "direct": [
                *(DEFAULT_WEIGHTS.get(name, 0) for name in names),
                -8 if has_content else -6,
            ],
            "inner": np.zeros((len(names) + 1, HIDDEN_UNITS)),
            "outer": np.zeros(HIDDEN_UNITS),
            "liking": [2.6, -9.1],
            "power": 2,
        }
    )

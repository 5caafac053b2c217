import numpy as np

from bookdim_pipeline.embedding.backends import REFERENCE, build_backend
from bookdim_pipeline.embedding.model_files import find_model
from bookdim_pipeline.embedding.numpy_bert import NumpyEncoder
from bookdim_pipeline.embedding.tokenization import load_calibration_texts


def test_numpy_encoder_matches_the_reference(tiny_model):
    files = find_model(tiny_model)
    texts = ["sea", *load_calibration_texts()[:3]]
    expected = build_backend(files, 16, REFERENCE, "cpu").encode(texts)
    actual = NumpyEncoder(files, 16).encode(texts)
    assert np.allclose(actual.vectors, expected.vectors, atol=1e-5)
    assert (actual.truncated == expected.truncated).all() and actual.truncated.any()

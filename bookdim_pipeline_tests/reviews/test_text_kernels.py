import re

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from bookdim_pipeline.reviews.cleaning import DUPLICATE_KEY_LENGTH, compute_duplicate_keys
from bookdim_pipeline.reviews.text_kernels import delete_dangling_punctuation

DANGLING_PUNCTUATION = re.compile(
    r" ?\(\)|(?<=[.!?,]) +[.,!?:]+| +(?=[ .,;:!?)])",
)


@given(st.lists(st.text("   .,;:!?()aé\n", max_size=20), max_size=30))
def test_dangling_punctuation_kernel_matches_the_pattern(texts):
    sliced_texts = pa.array(["( ", *texts], pa.string())[1:]
    expected = [DANGLING_PUNCTUATION.sub("", text) for text in texts]
    assert delete_dangling_punctuation(sliced_texts).to_pylist() == expected


@given(
    st.sampled_from(["", "a" * 158, "é" * 158, "." * 317, "…" * 317]),
    st.lists(st.text("aAb1 .!éÉß…’本", max_size=4), max_size=30),
)
def test_duplicate_keys_are_equal_exactly_for_equal_alphanumeric_prefixes(prefix, suffixes):
    texts = [prefix + suffix for suffix in suffixes]
    expected = [
        "".join(filter(str.isalnum, text[: 2 * DUPLICATE_KEY_LENGTH].lower()))[
            :DUPLICATE_KEY_LENGTH
        ]
        for text in texts
    ]
    keys = compute_duplicate_keys(pa.array(texts, pa.string())).tolist()
    assert len({*keys}) == len({*expected}) == len({*zip(keys, expected, strict=True)})

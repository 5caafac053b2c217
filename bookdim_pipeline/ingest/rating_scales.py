"""Inference of a plain table's rating scale from the distribution of its ratings."""

from collections import Counter

from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.core.progress import emit_warning
from bookdim_pipeline.ingest.dump import LIKES_SCALE, SIGNED_LIKES_SCALE, Dump, DumpFile
from bookdim_pipeline.ingest.schema_inference import MIN_INFERENCE_ROWS, group_by_schema
from bookdim_pipeline.ingest.validation import MAX_INVALID_FRACTION
from bookdim_pipeline.storage.duckdb_utils import fetch_records

MIN_PER_FILE_RATINGS = 50
MIN_CEILING_RATINGS = 30  # This count at the highest value indicates the scale's maximum.
MIN_AMBIGUOUS_ZEROS = 3
Histogram = Counter[int]  # The number of ratings at each value, rounded up.


def infer_scales(dump: Dump, explicit_scale: str) -> None:
    """Replace each file's scale "auto" with `explicit_scale`, or infer it from the ratings.

    Raise BookdimError if `explicit_scale` is "auto" and the ratings fit several scales.
    """
    files = [file for file in dump.files if file.scale == "auto"]
    for file in files:
        file.scale = {"auto": None, "0-1": LIKES_SCALE}.get(explicit_scale, explicit_scale)
    if not files or explicit_scale != "auto" and len(files) == 1:
        return
    groups = _group_by_scale(dump, files)
    for group, histogram in groups:
        if explicit_scale == "auto":
            scale = _select_scale(group[0].file, histogram)
        elif _is_five_star(histogram) and not all(_is_five_star(other) for _, other in groups):
            # The option is global, but it applies to another group.
            scale = "1-5"
            emit_warning(f"{group[0].file}: its ratings are read as 1-5, not as {explicit_scale}.")
        else:
            continue
        for file in group:
            file.scale = scale


def _group_by_scale(dump: Dump, files: list[DumpFile]) -> list[tuple[list[DumpFile], Histogram]]:
    """Return the groups of files that share a scale, each with the histogram of its ratings."""
    dump.run_script("scales", {"candidate_rows": f"FROM {dump.select_all_rows(files)}"})
    histograms: dict[int, Histogram] = {file.rank: Counter() for file in files}
    multi_book_ranks = set()
    for row in fetch_records(dump.connection, "FROM rating_histograms"):
        histograms[row["rank"]][row["value"]] = row["rating_count"]
        if row["has_many_books"]:
            multi_book_ranks.add(row["rank"])
    groups = []
    for schema_group in group_by_schema(files):
        pooled_files = []
        pooled_histogram: Histogram = Counter()
        for file in schema_group:
            histogram = histograms[file.rank]
            pooled_histogram.update(histogram)
            # A low-rated book may have no rating over 5, so single-book files are pooled.
            if (
                file.rank in multi_book_ranks
                and _count_ratings_above(histogram, 0) >= MIN_PER_FILE_RATINGS
            ):
                groups.append(([file], histogram))
            else:
                pooled_files.append(file)
        groups += [(pooled_files, pooled_histogram)] if pooled_files else []
    return groups


def _count_ratings_above(histogram: Histogram, threshold: int) -> int:
    return sum(count for value, count in histogram.items() if value > threshold)


def _is_five_star(histogram: Histogram) -> bool:
    return _count_ratings_above(histogram, 0) >= MIN_INFERENCE_ROWS and max(histogram) == 5


def _select_scale(path: str, histogram: Histogram) -> str:
    rated_count = _count_ratings_above(histogram, 0)
    zero_count = histogram[0]
    if rated_count == histogram[1]:
        if histogram[-1]:
            return SIGNED_LIKES_SCALE
        if rated_count >= MIN_INFERENCE_ROWS or rated_count > 1 and zero_count:
            raise BookdimError(
                f"{path}: its ratings are all 0 or 1. If 1 is a like and 0 a dislike, add "
                "--rating-scale likes; if they are stars, add --rating-scale 1-5."
            )
    maximum = _infer_maximum(path, histogram)
    # Goodreads writes 0 for "not rated", and so does a table in which most values are 0.
    if maximum > 5 and MIN_AMBIGUOUS_ZEROS <= zero_count < rated_count:
        raise BookdimError(
            f"{path}: {zero_count:,} of its {zero_count + rated_count:,} ratings are 0. If 0 is "
            f"the lowest rating, add --rating-scale 0-{maximum}; if 0 means not rated, add "
            f"--rating-scale 1-{maximum}."
        )
    if 0 < zero_count < rated_count:
        emit_warning(
            f"{path}: 0 is read as not rated, in {zero_count:,} of {zero_count + rated_count:,} "
            f"ratings. If 0 is the lowest rating, add --rating-scale 0-{maximum}."
        )
    return f"1-{maximum}"


def _infer_maximum(path: str, histogram: Histogram) -> int:
    """Return 5 or 10. Raise BookdimError if the ratings suggest another maximum."""
    rated_count = _count_ratings_above(histogram, 0)
    outlier_limit = max(1, rated_count * MAX_INVALID_FRACTION)
    over_ten_count = _count_ratings_above(histogram, 10)
    over_five_count = _count_ratings_above(histogram, 5) - over_ten_count
    if over_ten_count > max(1, rated_count / 4):
        max_rating = max(histogram)
        if _count_ratings_above(histogram, 100) > outlier_limit:
            raise BookdimError(
                f"{path}: its rating column has values over 100. Name the column of ratings with "
                "--column rating=NAME, or give the scale with --rating-scale 1-MAXIMUM."
            )
        candidate_maxima = [20 if max_rating <= 20 else 100]
    elif over_five_count <= outlier_limit:
        max_rating = max((value for value in histogram if value <= 5), default=5)
        if max_rating in (3, 4) and histogram[1] and histogram[max_rating] >= MIN_CEILING_RATINGS:
            emit_warning(
                f"{path}: its ratings are read as 1-5, but none is over {max_rating}. If that is the "
                f"maximum, add --rating-scale 1-{max_rating}."
            )
        return 5
    else:
        max_rating = max(value for value in histogram if value <= 10)
        has_ceiling = max_rating < 10 and (
            max_rating <= 7 or histogram[max_rating] >= MIN_CEILING_RATINGS
        )
        if over_five_count > rated_count / 4 and not has_ceiling:
            return 10
        candidate_maxima = sorted({max_rating, 10})
    min_rating = 0 if histogram[0] else 1
    options = " or ".join(f"--rating-scale {min_rating}-{maximum}" for maximum in candidate_maxima)
    zero_hint = " If 0 means not rated, start the scale at 1." if histogram[0] else ""
    raise BookdimError(
        f"{path}: its {rated_count + histogram[0]:,} ratings reach {min(max_rating, 100)}, which does "
        f"not determine the scale. Add {options}.{zero_hint}"
    )

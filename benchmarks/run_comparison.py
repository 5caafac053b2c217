"""Count the changes that `bookdim compare` reports on shelves/ after removing 3% of the ratings."""

import pandas as pd

from benchmarks.measuring import DATA, INGEST_STEPS, SCRATCH, build_data_directory, print_result
from bookdim_pipeline.queries.run_comparison import compare_runs

GEM_STEPS = [
    *("description_encoder", "book_content", "rating_model", "appeal_rehearsal"),
    *("book_appeal", "book_neighbours", "hidden_gems"),
]


def build_gems(ratings, name):
    ratings.to_parquet(SCRATCH / f"{name}.parquet", index=False)
    data_directory = build_data_directory(SCRATCH / f"{name}.parquet", INGEST_STEPS + GEM_STEPS)
    data_directory.unpublished.replace(data_directory.tables)
    return data_directory


if __name__ == "__main__":
    ratings = pd.read_parquet(DATA / "shelves" / "ratings.parquet")
    before = build_gems(ratings, "all")
    after = build_gems(ratings.sample(frac=0.97, random_state=0).sort_index(), "thinned")
    for top_count in (40, 200):
        causes = compare_runs(after, before, top_count)["cause"].value_counts()
        print_result(f"changes in the top {top_count} gems", causes.to_dict())

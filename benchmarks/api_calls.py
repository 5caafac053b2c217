"""Time each API function once: python -m benchmarks.api_calls DATA_DIRECTORY EXPORT BOOK OTHER"""

import sys
import tempfile
import time

start_time = time.perf_counter()
from bookdim_pipeline import api  # noqa: E402

print("import", time.perf_counter() - start_time, sep="\t")
data_path, export_path, book, other_book = sys.argv[1:]
tables = api.open_folder(data_path)
output_directory = tempfile.TemporaryDirectory()
CALLS = {
    "open book_appeal": lambda: tables["book_appeal"],
    "top_entropy": lambda: api.top_entropy(data_path),
    "top_gems": lambda: api.top_gems(data_path),
    "find_books, of two": lambda: api.find_books([book, other_book], data_path),
    "recommend": lambda: api.recommend(export_path, data_path).picks,
    "topics, cached": lambda: [api.topics(book, data_path)],
    "reviews": lambda: api.reviews(book, data_path),
    "score_texts, with cached vectors": lambda: api.score_texts(
        api.reviews(book, data_path, spoilers=True), folder=data_path
    ),
    "contrast, two books": lambda: api.contrast(book, other_book, folder=data_path),
    "compare_rankings": lambda: [api.compare_rankings(*[tables["book_entropy"]] * 2)],
    "write_paper, of two": lambda: api.write_paper(
        book, other_book, folder=data_path, to=output_directory.name
    ),
}
for name, call in CALLS.items():
    start_time = time.perf_counter()
    assert len(call()), name
    print(name, time.perf_counter() - start_time, sep="\t")

"""Resumable downloads of public data sets."""

import re
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from bookdim_pipeline.core import progress
from bookdim_pipeline.core.errors import BookdimError


@dataclass(frozen=True)
class DataSet:
    base_url: str
    files: tuple[str, ...]
    terms: str


_UCSD_URL = "https://mcauleylab.ucsd.edu/public_datasets/gdrive/goodreads/"
_UCSD_TERMS = (
    "The UCSD Book Graph is for academic use only: do not redistribute it or use it commercially. "
    "Cite Wan and McAuley (RecSys 2018), and Wan, Misra, Nakashole and McAuley (ACL 2019)."
)
_UCSD_COMMON_FILES = tuple(
    f"goodreads_book_{n}.json.gz" for n in ("authors", "works", "genres_initial", "series")
)
_UCSD_GENRES = (
    "children",
    "comics_graphic",
    "fantasy_paranormal",
    "history_biography",
    "mystery_thriller_crime",
    "poetry",
    "romance",
    "young_adult",
)

DATA_SETS = {
    "goodbooks-10k": DataSet(
        "https://raw.githubusercontent.com/zygmuntz/goodbooks-10k/master/",
        ("books.csv", "ratings.csv", "book_tags.csv", "tags.csv"),
        "goodbooks-10k is by Zygmunt Zajac, under CC BY-SA 4.0: credit him, and share alike.",
    ),
    "ucsd": DataSet(
        _UCSD_URL,
        (
            *_UCSD_COMMON_FILES,
            "goodreads_books.json.gz",
            "goodreads_reviews_dedup.json.gz",
            "book_id_map.csv",
            "user_id_map.csv",
            "goodreads_interactions.csv",
        ),
        _UCSD_TERMS,
    ),
    **{
        f"ucsd-{genre.replace('_', '-')}": DataSet(
            _UCSD_URL,
            (
                *_UCSD_COMMON_FILES,
                *(
                    f"byGenre/goodreads_{partial_path}_{genre}.json.gz"
                    for partial_path in ("books", "reviews", "interactions")
                ),
            ),
            _UCSD_TERMS,
        )
        for genre in _UCSD_GENRES
    },
}


def download_file(url: str, target: Path) -> None:
    """Download `url` to a hidden file, resuming if it exists, and rename that to `target`."""
    if target.exists():
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    partial_path, etag_path = (
        target.with_name(f".{target.name}.{suffix}") for suffix in ("part", "version")
    )
    partial_size = partial_path.stat().st_size if partial_path.exists() else 0
    # Requesting the last byte again keeps the range valid if the partial file is complete.
    headers = {"Range": f"bytes={partial_size - 1}-"} if partial_size else {}
    if partial_size and etag_path.exists():
        headers["If-Range"] = etag_path.read_text()
    try:
        with urlopen(Request(url, headers=headers), timeout=60) as response:
            content_range = re.match(
                r"bytes (\d+)-\d+/(\d+)", response.headers.get("Content-Range", "")
            )
            content_length = int(response.headers.get("Content-Length", 0))
            received_bytes, total_bytes = (
                map(int, content_range.groups()) if content_range else (0, content_length)
            )
            if response.headers.get_content_type() == "text/html":
                raise BookdimError(
                    f"{url} returned a web page instead of data. Try another --address."
                )
            if etag := response.headers.get("ETag") or response.headers.get("Last-Modified"):
                etag_path.write_text(etag)
            task_name = f"Downloading {target.name}"
            progress.report_progress(task_name, 0, 1)
            with partial_path.open("ab") as stream:
                stream.truncate(received_bytes)
                while chunk := response.read1(1 << 20):
                    received_bytes += stream.write(chunk)
                    progress.report_progress(
                        task_name, received_bytes, total_bytes or received_bytes + 1
                    )
    except HTTPError as error:
        if error.code == 416:
            partial_path.unlink()
        raise BookdimError(
            f"{url} returned HTTP {error.code}. If the file moved, pass its base URL as --address."
        ) from None
    except (OSError, HTTPException, ValueError) as error:
        raise BookdimError(f"{url} failed ({error}). Run the command again to resume.") from None
    if not received_bytes or (total_bytes and received_bytes != total_bytes):
        raise BookdimError(
            f"{url} returned {received_bytes:,} of {total_bytes:,} bytes. Run again to resume."
        )
    progress.report_progress(task_name, 1, 1)
    partial_path.replace(target)
    etag_path.unlink(missing_ok=True)

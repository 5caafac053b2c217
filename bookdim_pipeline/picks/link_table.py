"""Construction of pick_links."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy.sparse import csr_array

from bookdim_pipeline.content.vectors import ContentVectors, load_content_vectors
from bookdim_pipeline.core.types import Row
from bookdim_pipeline.ingest.series import BOX_SET_OR_GUIDE
from bookdim_pipeline.picks import title_rules
from bookdim_pipeline.picks.evidence import find_specific_tags, format_agreement
from bookdim_pipeline.picks.listing import mark_discoveries
from bookdim_pipeline.picks.pair_scores import (
    LinkCatalogue,
    PickLinks,
    find_pick_links,
    select_source_books,
)
from bookdim_pipeline.ratings.data import Ints32
from bookdim_pipeline.ratings.loading import RatingDataset
from bookdim_pipeline.storage.arrays import to_array
from bookdim_pipeline.storage.tables import Table

MAX_EARLIER_VOLUMES = 30
# A tag names a franchise if one famous author wrote this many, and this fraction, of its books.
MIN_FRANCHISE_BOOKS = 3
MIN_FRANCHISE_FRACTION = 0.4
MIN_FRANCHISE_WEIGHT = 0.12  # Those tags' fraction of the squared norm of a spin-off's tag vector.


class LinkInputs(NamedTuple):
    """The tables from which pick_links is built."""

    books: Table
    book_content: Table
    tag_vectors: Table
    rating_model: Table
    book_neighbours: Table
    book_links: Table
    hidden_gems: Table


def build_link_table(dataset: RatingDataset, inputs: LinkInputs) -> pa.Table:
    """Return the rows of pick_links, in the order of the book indices."""
    book_ids = dataset.book_ids
    books = inputs.books.read(["book_id", "title", "author", "series", "series_position"])
    books = books.take(pc.index_in(book_ids, books["book_id"]))
    is_box_set = pc.match_substring_regex(books["title"], BOX_SET_OR_GUIDE).fill_null(False)
    content = load_content_vectors(inputs.book_content, inputs.tag_vectors, book_ids)
    embeddings, biases = map(to_array, inputs.rating_model.read(["reading", "bias"]).columns)
    catalogue = LinkCatalogue(
        dataset.ratings,
        content,
        _read_link_matrix(inputs.book_links, "weights"),
        _read_link_matrix(inputs.book_neighbours, "shared"),
        to_array(inputs.book_neighbours.read(["follows"])["follows"]),
        embeddings,
        title_rules.classify_scripts(books["title"].fill_null("").to_pylist()),
        biases,
        ~is_box_set.to_numpy(),
        _mark_discoveries(dataset, books, content),
        pc.index_in(inputs.hidden_gems.read(["book_id"])["book_id"], book_ids).to_numpy(),
    )
    links = find_pick_links(catalogue)
    sources = select_source_books(catalogue)
    offsets = np.searchsorted(links.sources, np.arange(len(books) + 1)).astype(np.int32)
    is_omitted = pa.array(~np.isin(np.arange(len(books)), sources))
    link_columns = {
        "books": links.targets,
        "scores": links.scores,
        "shared": links.shared,
        "agreement": _describe_agreements(catalogue.content, links),
    }
    source_books = dict(zip(sources.tolist(), books.take(sources).to_pylist(), strict=True))
    excluded_books = _list_excluded_books(source_books, catalogue.predecessors)
    return pa.table(
        {
            "book_id": book_ids,
            "is_discovery": catalogue.is_discovery,
            "series_number": books["series"].combine_chunks().dictionary_encode().indices,
            "excluded_books": pa.array(excluded_books, pa.list_(pa.int32())),
            **{
                name: pa.ListArray.from_arrays(offsets, values, mask=is_omitted)
                for name, values in link_columns.items()
            },
        }
    )


def _read_link_matrix(table: Table, weight_column: str) -> csr_array:
    """Return the list columns `books` and `weight_column` of `table` as a book-by-book matrix."""
    rows = table.read(["books", weight_column])
    offsets = np.append(0, pc.list_value_length(rows["books"]).to_numpy().cumsum())
    targets, weights = (pc.list_flatten(column).to_numpy() for column in rows.columns)
    return csr_array((weights, targets, offsets.astype(np.int32)), (len(rows), len(rows)))


def _mark_discoveries(
    dataset: RatingDataset, books: pa.Table, content: ContentVectors | None
) -> NDArray[np.bool_]:
    """Mark the books that are neither by a popular author nor spin-offs of such an author's book."""
    authors = dataset.ratings.authors
    times_rated = dataset.book_attributes["times_rated"].to_numpy()
    is_famous = ~mark_discoveries(np.empty(0, np.intp), authors, times_rated)
    order = np.argsort(-times_rated, kind="stable")
    famous_books = books.take(order[is_famous[order]][: title_rules.FAMOUS_BOOK_COUNT])
    titles = books["title"].fill_null("").to_pylist()
    is_spin_off = title_rules.mark_spin_offs(titles, famous_books.to_pylist())
    if content and content.tag_names:
        is_spin_off |= _mark_franchise_books(content, authors, is_famous)
    return ~is_famous & ~is_spin_off


def _mark_franchise_books(
    content: ContentVectors, authors: Ints32, is_famous: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Mark the books whose tags are largely those of one famous author's books, such as "tolkien"."""
    cells = content.tags[is_famous].tocoo()
    shape = (len(authors), len(content.tag_names))
    counts = csr_array(
        (np.ones(cells.nnz, np.int32), (authors[is_famous][cells.row], cells.col)), shape
    )
    author_counts = counts.max(axis=0).toarray()
    is_franchise_tag = (author_counts >= MIN_FRANCHISE_BOOKS) & (
        author_counts >= MIN_FRANCHISE_FRACTION * content.tag_book_counts
    )
    return np.asarray(content.tags.power(2) @ is_franchise_tag >= MIN_FRANCHISE_WEIGHT)


def _describe_agreements(content: ContentVectors | None, links: PickLinks) -> pa.Array:
    """Return a phrase for each link that agrees in content, and null for the others."""
    if not content:
        return pa.nulls(len(links.targets), pa.string())
    phrases = [format_agreement([]), *(format_agreement([tag]) for tag in content.tag_names)]
    tag_indices = find_specific_tags(content, links.sources, links.targets)
    return pa.array(phrases).take(pa.array(tag_indices + 1, mask=~links.has_agreement))


def _list_excluded_books(books: dict[int, Row], predecessors: Ints32) -> list[Sequence[int]]:
    """Return, for every book index, the earlier volumes and omnibuses of that element of `books`."""
    excluded_books: list[Sequence[int]] = [()] * len(predecessors)
    for index, redundant_books in title_rules.find_redundant_books(books).items():
        volumes = [index]
        while predecessors[volumes[-1]] >= 0 and len(volumes) <= MAX_EARLIER_VOLUMES:
            volumes.append(int(predecessors[volumes[-1]]))
        excluded_books[index] = [*volumes[1:], *redundant_books]
    return excluded_books

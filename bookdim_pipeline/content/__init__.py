"""Content features of books: vectors of their tags, genres and descriptions."""

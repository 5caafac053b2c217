"""Parse input files into the books, editions, raw_reviews and ratings tables."""

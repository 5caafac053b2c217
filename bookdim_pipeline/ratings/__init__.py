"""Matrix factorization of ratings, and its evaluation. docs/gems.md describes the method."""

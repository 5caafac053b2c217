"""Appeal estimates and hidden gems from a rating model. docs/gems.md describes the method."""

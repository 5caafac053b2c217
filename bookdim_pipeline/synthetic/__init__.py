"""Synthetic dumps in the UCSD layout, for the demo, the tests and the benchmarks."""

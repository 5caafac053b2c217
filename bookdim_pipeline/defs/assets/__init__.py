"""One function for each step. Its parameters are its input tables, its config and its context."""
# ruff: noqa: I001

import dagster as dg

# A step must be defined after the steps that it reads.
from bookdim_pipeline.defs.assets import reading, entropy, content, gems, results
from bookdim_pipeline.defs.materialization import GRAPH

__all__ = ["ASSETS", "GRAPH"]

ASSETS = [
    asset
    for asset in dg.load_assets_from_modules([reading, entropy, content, gems, results])
    if isinstance(asset, dg.AssetsDefinition)
]

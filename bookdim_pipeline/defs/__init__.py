"""The Dagster integration: assets, checks, sensors, executors and the IO manager."""

import logging
import warnings

import dagster as dg

from bookdim_pipeline.core.allocator import retain_freed_memory
from bookdim_pipeline.core.thread_waiting import use_passive_waiting

use_passive_waiting()  # for `dg dev`, whose processes do not start through the CLI
retain_freed_memory()
for category in (dg.BetaWarning, dg.PreviewWarning):
    warnings.filterwarnings("ignore", category=category, module="bookdim_pipeline")
# Without a handler, Python prints Dagster's warning that a skipped step's check has no result.
logging.getLogger("dagster").addHandler(logging.NullHandler())

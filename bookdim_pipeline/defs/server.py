"""The `dagster` command, in a process tree that ends when its parent does.

Usage: python -m bookdim_pipeline.defs.server PARENT_PID DAGSTER_ARGUMENTS...
"""

import os
import sys
from importlib.metadata import entry_points

from bookdim_pipeline.core.parallel import exit_with_parent
from bookdim_pipeline.core.process_tree import kill_process_tree

if __name__ == "__main__":
    exit_with_parent(int(sys.argv.pop(1)), lambda: kill_process_tree(os.getpid()))
    entry_points(group="console_scripts")["dagster"].load()()

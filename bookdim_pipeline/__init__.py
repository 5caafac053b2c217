"""How many-sided is a book, and which books should be loved but aren't yet?"""

import os
import sys

__version__ = "0.8.0"

# Telemetry is off for this process and its children; no user config file is modified.
os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# OpenVINO sends telemetry on import, and its only opt-out is a file in the home directory.
# It uses a no-op stub when this module cannot be imported.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]

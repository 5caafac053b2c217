"""Environment variables that limit each library to an older x86 instruction set."""

import os

_VNNI_LIMITS = {"OV_CPU_MAX_ISA": "AVX512_CORE_VNNI", "ONEDNN_MAX_CPU_ISA": "AVX512_CORE_VNNI"}
_AVX2_LIMITS = {
    "OV_CPU_MAX_ISA": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
}
CPU_PROFILES = {"as it is": {}, "VNNI alone": _VNNI_LIMITS, "AVX2 alone": _AVX2_LIMITS}
PEER_PYTHON = os.environ.get("PEER_PYTHON")  # has sentence-transformers' OpenVINO backend

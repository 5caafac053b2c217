"""Runs the OpenVINO int8 backend of sentence-transformers, in the peers' environment.

python -m benchmarks.peer_backend DIRECTORY         quantizes the model on DIRECTORY/texts.json, once
python -m benchmarks.peer_backend DIRECTORY DUMP    runs the first article's script on it
"""

import json
import os
import sys
from pathlib import Path

sys.modules["openvino_telemetry"] = None
os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_UPDATE_DOWNLOAD_COUNTS": "0", "NNCF_CI": "1"}

import sentence_transformers as st  # noqa: E402

from benchmarks.articles import run_article_script  # noqa: E402

QUANTIZED_FILE = "openvino/openvino_model_qint8_quantized.xml"


def load_quantized_model(directory):
    model_directory = directory / "model"
    if not (model_directory / QUANTIZED_FILE).exists():
        model = st.SentenceTransformer("all-MiniLM-L12-v2", backend="openvino")
        model.save(str(model_directory))
        # Calibration uses the benchmark texts, which biases accuracy in favour of this backend.
        texts = json.loads((directory / "texts.json").read_text())
        calibration = directory / "calibration"
        calibration.mkdir(exist_ok=True)
        (calibration / "train.json").write_text(json.dumps([{"text": t} for t in texts[::4]]))
        st.export_static_quantized_openvino_model(
            model, None, str(model_directory), str(calibration), "default", "train", "text"
        )
    return st.SentenceTransformer(
        str(model_directory), backend="openvino", model_kwargs={"file_name": QUANTIZED_FILE}
    )


if __name__ == "__main__":
    model = load_quantized_model(Path(sys.argv[1]))
    if sys.argv[2:]:
        print(json.dumps(run_article_script(Path(sys.argv[2]), model)))

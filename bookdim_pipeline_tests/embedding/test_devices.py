from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch

from bookdim_pipeline.core import progress
from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.embedding import backends, encoder_selection, gpus
from bookdim_pipeline.embedding.model_files import find_model
from bookdim_pipeline.settings.model import Settings

CAPABILITIES = {"P100": (6, 0), "V100": (7, 0), "T4": (7, 5), "L4": (8, 9), "future": (14, 0)}
CUDA_13_ARCHITECTURES = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]


def clear_gpu_caches():
    gpus.list_gpus.cache_clear()
    gpus._query_driver.cache_clear()


@pytest.fixture
def mock_gpus(monkeypatch, tmp_path):
    """A function that mocks the NVIDIA driver and torch.cuda, with one GPU per item of `names`."""

    def install_mocks(*names, torch_cuda="13.0", driver_version=13000):
        def get_properties(ordinal):
            major, minor = CAPABILITIES[names[ordinal]]
            return SimpleNamespace(name=names[ordinal], uuid=ordinal, major=major, minor=minor)

        cuda_functions = {
            "is_available": lambda: bool(torch_cuda) and driver_version >= 13000,
            "device_count": lambda: len(names),
            "get_arch_list": lambda: CUDA_13_ARCHITECTURES,
            "get_device_properties": get_properties,
            "get_device_capability": lambda device: CAPABILITIES[names[int(device[-1])]],
            "device": lambda ordinal: nullcontext(),
        }
        for name, function in cuda_functions.items():
            monkeypatch.setattr(torch.cuda, name, function)
        driver = SimpleNamespace(
            cuInit=lambda flags: 0,
            cuDeviceGetCount=lambda output: output.__setitem__(0, len(names)),
            cuDriverGetVersion=lambda output: output.__setitem__(0, driver_version),
        )
        monkeypatch.setattr(gpus, "CDLL", lambda name: driver)
        monkeypatch.setattr(torch.version, "cuda", torch_cuda)
        monkeypatch.setattr(gpus, "has_mps", lambda: False)
        monkeypatch.setenv("BOOKDIM_LEASE_DIR", str(tmp_path))
        clear_gpu_caches()

    yield install_mocks
    clear_gpu_caches()


def select_device_with_warnings(model):
    """Return the device that `--device auto` selects, and the warnings."""
    warnings = []
    with progress.add_listener(SimpleNamespace(warn=warnings.append)):
        spec, _ = encoder_selection.select_encoder(Settings(model=model, precision="exact"), [])
    return spec.device, warnings


@pytest.mark.parametrize(
    ("names", "versions", "cause", "remedy"),
    [
        (["P100", "V100"], {}, "cannot run on P100, V100", "a build for an older CUDA"),
        (["L4"], {"torch_cuda": None}, "built without CUDA", "Install a CUDA build"),
        (["L4"], {"driver_version": 12040}, "driver supports CUDA 12.4", "Update the driver"),
    ],
)
def test_unusable_gpu_falls_back_to_cpu_with_cause_and_remedy(
    mock_gpus, tiny_model, names, versions, cause, remedy
):
    mock_gpus(*names, **versions)
    device, [warning] = select_device_with_warnings(tiny_model)
    assert device == "cpu"
    assert cause in warning
    assert remedy in warning
    with pytest.raises(BookdimError, match=cause):
        gpus.resolve_device("cuda")


def test_driver_without_visible_gpus_emits_no_warning(mock_gpus, tiny_model):
    mock_gpus(torch_cuda=None)
    assert select_device_with_warnings(tiny_model) == ("cpu", [])


def test_device_cuda_without_gpu_raises(mock_gpus, tiny_model):
    mock_gpus()
    with pytest.raises(BookdimError, match="no GPU"):
        encoder_selection.select_encoder(Settings(model=tiny_model, device="cuda"), [])


@pytest.mark.parametrize(
    ("name", "expected"), [("T4", "padded-fp16"), ("L4", "packed-fp16"), ("future", "packed-fp16")]
)
def test_lease_skips_unusable_gpu_and_backend_matches_capability(
    mock_gpus, tiny_model, name, expected
):
    mock_gpus("V100", name)
    with gpus.lease_device("cuda") as device:
        assert device == "cuda:1"
        assert backends.list_fast_backends(find_model(tiny_model), device)[0] == expected


@pytest.mark.parametrize(("has_mps", "expected"), [(True, "mps"), (False, "cpu")])
def test_cuda_lease_falls_back_to_best_available_device(mock_gpus, monkeypatch, has_mps, expected):
    mock_gpus()
    monkeypatch.setattr(gpus, "has_mps", lambda: has_mps)
    with gpus.lease_device("cuda") as device:
        assert device == expected

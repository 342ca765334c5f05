"""No test needs a GPU, so other devices of PyTorch's stand in for one that works and one that does not."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from birdsight.methods.graph_paper.model import STRIPES, PooledResNet
from birdsight.perception.runtime import inference as devices


def chosen(gpu, monkeypatch):
    monkeypatch.setattr(devices, "_offered_gpu", lambda: gpu)
    return devices.best_device.__wrapped__()


def test_a_gpu_that_matches_the_cpu_is_taken(monkeypatch, caplog):
    with torch.inference_mode():
        assert chosen("cpu:0", monkeypatch) == "cpu:0"
    assert not caplog.records


def test_a_gpu_that_fails_is_passed_over(monkeypatch, caplog):
    assert chosen("meta", monkeypatch) == "cpu"
    assert "The GPU (meta) failed a small trial" in caplog.text


@pytest.mark.parametrize("error", [1.1, np.nan])
def test_a_gpu_that_computes_wrongly_is_passed_over(error, monkeypatch, caplog):
    right, errors = functional.layer_norm, iter([error, 1.0])
    monkeypatch.setattr(functional, "layer_norm", lambda *given: right(*given) * next(errors))
    assert chosen("cpu:0", monkeypatch) == "cpu"
    assert "differ from the CPU's" in caplog.text


def test_stripes_are_what_the_shipped_model_was_trained_on(tiny_resnet):
    net, crops = PooledResNet(tiny_resnet), torch.tensor(np.random.default_rng(0).integers(0, 256, (2, 64, 32, 3)))
    maps = net.resnet.outputs(crops, output_hidden_states=True).hidden_states
    pooled = [functional.adaptive_avg_pool2d(each, (rows, 4)) for each, rows in zip(maps, STRIPES, strict=True)]
    assert torch.allclose(net(crops), torch.cat([each[..., 1:3].mean(3).flatten(1) for each in pooled], 1), atol=1e-5)

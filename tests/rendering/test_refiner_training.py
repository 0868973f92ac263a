import numpy as np
import pytest
import torch

from popout.export.refiner import export_refiner
from popout.networks.refiner import Refiner
from popout.runtime.session import open_session
from popout.training.muon import BatchedMuon
from popout.training.refiner import trainer
from popout.training.refiner.composites import create_batch
from popout.training.refiner.layers import create_sources


@pytest.fixture(scope="module")
def sources(make_sample):
    arrays = zip(*(create_sources(*make_sample(seed), seed) for seed in range(5)), strict=True)
    return [torch.from_numpy(np.stack(stack)).permute(0, 3, 1, 2) for stack in arrays]


def test_composites_are_mixtures_of_their_layers(sources):
    torch.manual_seed(0)
    batch = create_batch(*sources, 10, 96, 1)
    image, alpha = batch.image[:8], batch.alpha[:8]
    mixture = batch.foreground + (1 - alpha) * batch.background
    assert (image - mixture).abs().mean() < 0.03 < (image - mixture.roll(1, 0)).abs().mean()
    assert ((alpha > 0.05) & (alpha < 0.95)).float().mean() > 0.01
    assert torch.all(batch.weight[:8] == 1)
    assert batch.weight[8:].min() == 0


def test_muon_update_is_nearly_orthogonal_for_each_kernel():
    torch.manual_seed(0)
    kernels = [torch.zeros(4, 2, 3, 3), torch.zeros(8, 16, 1, 1)]
    for kernel, scale in zip(kernels, (1e-3, 1e3), strict=True):
        kernel.grad = scale * torch.randn_like(kernel)
    BatchedMuon(kernels).step(1)
    for kernel in kernels:
        assert torch.linalg.svdvals(kernel.flatten(1)).tolist() == pytest.approx([0.92] * len(kernel), abs=0.3)
        assert (kernel * kernel.grad).sum() < 0


def test_training_writes_a_checkpoint_whose_export_matches_it(make_sample, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "MIN_POOL_SIZE", 2)
    monkeypatch.setattr(trainer, "STATISTICS_ROUNDS", 1)
    monkeypatch.setattr(trainer, "STEP_SHAPES", {"cpu": ((3, 64, 1), (3, 128, 2))})
    monkeypatch.setattr(trainer, "get_learning_rate_factor", lambda step, remaining_fraction: 1)
    trainer.train_refiner([make_sample()], tuple, tmp_path, seconds=0, device="cpu", pool_size=2)
    network = Refiner()
    network.load_state_dict(torch.load(tmp_path / trainer.CHECKPOINT_NAME))
    assert network.detail.head.weight.abs().max() > 0
    export_refiner(network, tmp_path)

    inputs = torch.rand(1, 4, 64, 160, generator=torch.Generator().manual_seed(0))
    halved = torch.nn.functional.avg_pool2d(inputs, 2).numpy()
    estimates, features = open_session(tmp_path / "context.onnx", "cpu", 1).run(None, {"inputs": halved})
    feeds = {"inputs": inputs.numpy(), "estimates": estimates, "features": features}
    [coefficients] = open_session(tmp_path / "detail.onnx", "cpu", 1).run(None, feeds)
    assert np.abs(coefficients - network(inputs)[0].numpy()).max() < 2e-3
    assert b"refiner.py" not in (tmp_path / "context.onnx").read_bytes()

import numpy as np
import torch
from PIL import Image

from popout.networks import Architecture, Network
from popout.networks.inspection.activations import record_activations
from popout.networks.inspection.figures import draw_figures
from popout.networks.layers import resize_like
from tests.helpers import run_cli


@torch.no_grad()
def test_recorded_activations_are_the_modules_values(make_sample):
    network = Network(Architecture("test_resnet", "mscam", "dda", 32), pretrained_backbone=False).eval()
    images = torch.randn(1, 3, 64, 64)
    activations, levels = record_activations(network, images), network.forward_features(images)
    coarsest = [resize_like(x, levels[3]) for x in (levels[4], network.decoder.attend[4](levels[4]))]
    for actual, expected in (
        (activations.backbone[3], network.backbone(images)[2]),
        (activations.context[3], levels[2]),
        (activations.streams["sum"][4], levels[3] + coarsest[0] + coarsest[1]),
        (activations.streams["product"][4], levels[3] * coarsest[0] * coarsest[1]),
    ):
        np.testing.assert_allclose(actual, expected[0].square().mean(0).sqrt(), rtol=1e-4)
    mscam = network.contexts[0]
    first_gate = mscam.gates[0](mscam.branches[0](mscam.reduce(network.backbone(images)[0])))
    np.testing.assert_allclose(activations.gates[1][0], first_gate.flatten())
    assert list(draw_figures(activations, make_sample()[0], "mscam")) == ["levels", "gates", "streams"]


def test_inspect_writes_figures_and_keeps_existing_files(dataset_directory, tmp_path):
    arguments = ["inspect", "fast", dataset_directory / "images" / "00.jpg", "-o", tmp_path, "--format", "png"]
    assert run_cli(*arguments).stdout.split() == [str(tmp_path / "levels.png")]
    assert np.asarray(Image.open(tmp_path / "levels.png")).std() > 30
    (tmp_path / "levels.png").write_text("edited")
    assert run_cli(*arguments).exit_code == 2
    assert (tmp_path / "levels.png").read_text() == "edited"

import pytest
from PIL import Image

from tests.helpers import run_cli


@pytest.fixture
def predict(tiny_model, tmp_path, monkeypatch):
    """predict(*arguments, status=0) runs `popout predict` with the tiny model in `tmp_path`, and checks its status."""
    monkeypatch.chdir(tmp_path)

    def run_predict(*arguments, status=0, stdin=None):
        result = run_cli("predict", "-m", tiny_model, *arguments, stdin=stdin)
        assert result.exit_code == status, result.stderr
        return result

    return run_predict


@pytest.fixture
def write_images(make_sample, tmp_path):
    """write_images(*names) saves a different sample under each name, relative to `tmp_path`."""

    def write(*names, seed=0, size=(80, 60), **save_options):
        for offset, name in enumerate(names):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(make_sample(seed + offset, size)[0]).save(tmp_path / name, **save_options)

    return write

import pytest

import popout
from tests.helpers.video_helpers import write_video


@pytest.fixture(scope="session")
def model(tiny_model):
    return popout.load(tiny_model, threads=1)


@pytest.fixture(scope="session")
def input_path(tmp_path_factory):
    """An MP4 of twelve 96 x 64 frames with stereo audio. Tests must not modify it."""
    return write_video(tmp_path_factory.mktemp("video") / "in.mp4", audio=("aac", "stereo", 44100, 0))

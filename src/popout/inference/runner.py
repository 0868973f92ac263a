"""Running a model file's network on arrays."""

import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from popout.images import preprocess_batch
from popout.model_card import parse_card
from popout.rendering.cropping import Box
from popout.runtime.session import open_session


class NetworkRunner:
    """A model file's sessions and its preprocessing. Threads may share one.

    The sessions for another input size and for the backbone's features are opened on first use.
    """

    def __init__(self, path: Path, device: str, threads: int | None) -> None:
        session = open_session(path, device, threads)
        self.card = parse_card(session.get_modelmeta().custom_metadata_map, path)
        self._path, self._device, self._threads = path.absolute(), device, threads
        self._sessions = {(self.card.size, False): session}
        self._lock = threading.Lock()

    def run(self, images: Sequence[np.ndarray], size: int | None = None) -> np.ndarray:
        """Map uint8 (H, W, C) arrays of any sizes to float32 (N, size, size) probabilities."""
        size = size or self.card.size
        session = self._get_session(size, features=False)
        batch = preprocess_batch(images, size, self.card.mean, self.card.std)
        # A CPU gains nothing from a batch, and its dynamic quantization would make one image's map depend on another.
        inputs = np.split(batch, len(batch)) if self._device == "cpu" else [batch]
        return np.concatenate([session.run(None, {session.get_inputs()[0].name: item})[0][:, 0] for item in inputs])

    def get_scaled_size(self, scale: float) -> int:
        """Return the supported input size nearest to `scale` times the card's. Some files support only the card's."""
        multiple = self.card.size_multiple
        return multiple * max(2, round(scale * self.card.size / multiple)) if multiple else self.card.size

    def bind_image(self, image: np.ndarray) -> Callable[[Box], np.ndarray]:
        """Return a function from a box in `image` to the probabilities of that crop."""
        return lambda box: self.run([image[box.slices]])[0]

    def run_with_features(self, image: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return one image's probabilities, and the backbone's (1, C, h, w) feature levels from the same pass."""
        session = self._get_session(self.card.size, features=True)
        batch = preprocess_batch([image], self.card.size, self.card.mean, self.card.std)
        maps, *levels = session.run(None, {session.get_inputs()[0].name: batch})
        return maps[0, 0], levels

    def _get_session(self, size: int, *, features: bool) -> Any:
        if (size, features) not in self._sessions:
            with self._lock:
                if (size, features) not in self._sessions:
                    other_size = None if size == self.card.size else size
                    session = open_session(self._path, self._device, self._threads, size=other_size, features=features)
                    self._sessions[size, features] = session
        return self._sessions[size, features]

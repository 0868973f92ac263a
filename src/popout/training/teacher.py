"""A teacher's outputs for a run's images: soft maps and backbone features, computed in one pass and cached."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from filelock import FileLock
from torch import Tensor
from tqdm import tqdm

from popout.filesystem import get_cache_directory, replace_atomically
from popout.inference.registry import read_card
from popout.training.device import DeviceContext
from popout.training.extraction import Extractor, load_extractor
from popout.training.plan import compute_file_digest
from popout.training.samples import SampleStore, split_range

FEATURE_GRID_SIZE, FEATURE_CHANNELS = 16, 128
PCA_IMAGE_COUNT = 256
MAX_MAP_SIZE = 320


class Teacher:
    """Runs the model at `path` over rows of `store`. The model is loaded only on a cache miss."""

    def __init__(self, path: Path, store: SampleStore, context: DeviceContext) -> None:
        self.path, self.store, self.context = path, store, context
        self.card = read_card(path)
        self.map_size = min(self.card.size, MAX_MAP_SIZE)
        feature_shape = FEATURE_CHANNELS, FEATURE_GRID_SIZE, FEATURE_GRID_SIZE
        self.record_type = np.dtype([("map", np.uint8, (self.map_size,) * 2), ("features", np.int8, feature_shape)])

    def get_outputs(self, rows: range, data_digest: str) -> np.ndarray:
        """Return a record for each row: its "map", and the principal components of its deepest "features"."""
        key = f"{compute_file_digest(self.path)}{data_digest}{self.record_type}"
        path = get_cache_directory() / f"teacher-{hashlib.sha256(key.encode()).hexdigest()[:32]}.npy"
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                description = f"Running the teacher {self.card.name}"
                with (
                    replace_atomically(path) as temporary_path,
                    temporary_path.open("wb") as file,
                    tqdm(total=len(rows), desc=description, unit=" images", disable=None, leave=False) as progress_bar,
                ):
                    header = {"descr": self.record_type.descr, "fortran_order": False, "shape": (len(rows),)}
                    np.lib.format.write_array_header_1_0(file, header)
                    for records in self._compute_records(rows):
                        file.write(records.tobytes())
                        progress_bar.update(len(records))
        return np.load(path, mmap_mode="c")

    def _compute_records(self, rows: range) -> Iterator[np.ndarray]:
        extract = load_extractor(self.path, self.context.device, torch.bfloat16 if self.context.bf16 else torch.float32)
        batch_size = self.context.inference_batch_size
        pca_chunks = split_range(rows[:: len(rows) // PCA_IMAGE_COUNT + 1], batch_size)
        vectors = torch.cat([self._predict(extract, chunk)[1] for chunk in pca_chunks]).flatten(0, 2)
        axes = torch.linalg.eigh(vectors.T.cov().cpu()).eigenvectors.flip(1)[:, :FEATURE_CHANNELS]
        mean, axes = vectors.mean(0), F.pad(axes, (0, FEATURE_CHANNELS - axes.shape[1])).to(vectors.device)
        for chunk in split_range(rows, batch_size):
            maps, features = self._predict(extract, chunk)
            directions = F.normalize((features - mean) @ axes, p=torch.inf, dim=-1)
            records = np.empty(len(chunk), self.record_type)
            records["map"] = (255 * maps).round().byte().cpu().numpy()
            records["features"] = (127 * directions).round().char().movedim(-1, 1).cpu().numpy()
            yield records

    def _predict(self, extract: Extractor, rows: range) -> tuple[Tensor, Tensor]:
        """Return (N, M, M) probabilities and (N, G, G, C) features. A GPU averages each map with the mirror image's."""
        images = self._get_images(rows)
        maps, *levels = extract(images)
        maps = (maps.logit() / self.card.sharpness).sigmoid()  # the labels keep the teacher's uncertainty
        if self.context.device.type != "cpu":
            maps = (maps + (extract(images.flip(3))[0].flip(3).logit() / self.card.sharpness).sigmoid()) / 2
        features = F.interpolate(levels[-1].float(), FEATURE_GRID_SIZE, mode="bilinear", antialias=True)
        return F.interpolate(maps, self.map_size, mode="bilinear")[:, 0], features.movedim(1, -1)

    def _get_images(self, rows: range) -> Tensor:
        samples = self.store.gather(np.array(rows), self.context.device)
        images = samples[..., : len(self.card.mean)].movedim(-1, 1) / 255
        mean, std = (images.new_tensor(values)[:, None, None] for values in (self.card.mean, self.card.std))
        return (F.interpolate(images, self.card.size, mode="bilinear", antialias=True) - mean) / std

"""Answering prompts: the prompt head, and the model whose features it reads."""

from dataclasses import replace

import cv2
import numpy as np

from popout.images import resize
from popout.inference.prompt_head import Embedding, PromptHead, find_least_similar_point
from popout.inference.prompts import Prompts, apply_selection
from popout.inference.regions import Regions, compute_distance
from popout.inference.runner import NetworkRunner
from popout.inference.saliency import Saliency
from popout.inference.small_subjects import refine_small_subjects
from popout.rendering.morphology import dilate

FEATURE_MODEL = "accurate"
MIN_REMAINING_FRACTION = 0.05  # of the removed area: a smaller adjacent region is a remnant of the removed object
MIN_ENCLOSED_FRACTION, MIN_BOX_FILL = 0.05, 0.2  # of a box's area


class ObjectSelector:
    """Selects objects with the features of the built-in `FEATURE_MODEL`, which `runner` runs."""

    def __init__(self, runner: NetworkRunner, threads: int | None) -> None:
        self.runner, self._head = runner, PromptHead(threads)

    def encode(self, rgb: np.ndarray) -> tuple[np.ndarray, Embedding]:
        """Return the feature model's map of uint8 (H, W, 3) `rgb`, and the embedding from the same pass."""
        probabilities, levels = self.runner.run_with_features(rgb)
        return probabilities, self._head.encode(levels)

    def select_from_alpha(self, embedding: Embedding, alpha: np.ndarray, prompts: Prompts) -> np.ndarray:
        """Return the float32 part of a cut-out's uint8 `alpha` that the prompts select."""
        opacity = alpha / np.float32(255)
        selection = self._decode(embedding, opacity, prompts)
        return apply_selection(opacity, selection, prompts, is_exact=True, can_grow=False)

    def select(self, embedding: Embedding, rgb: np.ndarray, saliency: Saliency, prompts: Prompts) -> np.ndarray:
        """Return the float32 map of what the prompts select in `rgb`, whose map without prompts is `saliency`."""
        selection = self._decode(embedding, saliency.probabilities, prompts)
        selected = apply_selection(
            saliency.probabilities, selection, prompts, is_exact=saliency.network_map is None, can_grow=True
        )
        is_selected = selected > 0.5
        is_new = np.count_nonzero(is_selected & (saliency.probabilities > 0.5)) <= np.count_nonzero(is_selected) / 2
        if (prompts.labels < 0).any() or not is_new:
            return selected
        # An object that was not salient has had no second pass, and may be smaller than one of the head's tokens.
        seed = selected if is_selected.any() else prompts.create_box_mask(selected.shape).astype(np.float32)
        if seed.max() <= 0.5:
            return selected
        refined = refine_small_subjects(rgb, seed, self.runner.bind_image(rgb), self.runner.card.size)
        return refined[0] if refined else selected

    def _decode(self, embedding: Embedding, probabilities: np.ndarray, prompts: Prompts) -> np.ndarray:
        """Return the head's selection."""
        if prompts.is_remove_only:
            return self._decode_removal(embedding, probabilities, prompts)
        selection = self._head.decode(embedding, probabilities, prompts)
        if prompts.box is None or (prompts.labels > 0).any():
            return selection
        # A box alone can leave the head undecided: it is loose around a salient object, or its object is not salient.
        is_inside, selected_area = prompts.create_box_mask(selection.shape), np.count_nonzero(selection > 0.5)
        regions = Regions.from_mask(resize(probabilities, selection.shape) > 0.5, connectivity=8)
        enclosed = regions.create_mask(regions.count_pixels(is_inside) == regions.areas)
        enclosed_area, box_area = np.count_nonzero(enclosed), np.count_nonzero(is_inside)
        if enclosed_area > max(2 * selected_area, MIN_ENCLOSED_FRACTION * box_area):
            depths = compute_distance(~enclosed)
            point = (np.add(cv2.minMaxLoc(depths)[3], 0.5) / len(depths)).astype(np.float32)
        elif selected_area < MIN_BOX_FILL * box_area and enclosed_area <= MIN_ENCLOSED_FRACTION * box_area:
            point = prompts.box.reshape(2, 2).mean(0)
        else:
            return selection
        points, labels = np.vstack([point, prompts.points]), np.insert(prompts.labels, 0, 1)
        return self._head.decode(embedding, probabilities, Prompts(points, labels, prompts.box))

    def _decode_removal(self, embedding: Embedding, probabilities: np.ndarray, prompts: Prompts) -> np.ndarray:
        """Subtract what the remove points would select as keep points. If that is everything, they remove a part."""
        removed = dilate(self._head.decode(embedding, probabilities, replace(prompts, labels=-prompts.labels)), 1)
        is_salient = resize(probabilities, removed.shape) > 0.5
        remainder = Regions.from_mask(is_salient & (removed < 0.5), connectivity=8)
        is_remnant = remainder.areas < MIN_REMAINING_FRACTION * np.count_nonzero(is_salient & (removed >= 0.5))
        is_remnant &= remainder.count_pixels(dilate(removed >= 0.5, 1)) > 0
        if not is_remnant[1:].all():
            return (1 - removed) * ~dilate(remainder.create_mask(is_remnant), 2)
        point = find_least_similar_point(embedding, is_salient, prompts.points)
        points, labels = np.vstack([point, prompts.points]), np.insert(prompts.labels, 0, 1)
        return self._head.decode(embedding, probabilities, Prompts(points, labels, None))

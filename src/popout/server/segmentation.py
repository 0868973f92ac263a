"""From a form to its results, through the library's own calls."""

from popout.images import read_depth
from popout.inference import Result
from popout.server.feature_cache import FeatureCache
from popout.server.forms import SegmentationForm
from popout.server.model_registry import NO_MODEL, ModelRegistry
from popout.server.strokes import MAX_JSON_BYTES, apply_strokes, parse_strokes
from popout.server.uploads import compute_upload_digest, decode_upload, open_upload


class Segmenter:
    def __init__(self, registry: ModelRegistry, cache: FeatureCache, max_pixels: int) -> None:
        self._registry, self._cache, self._max_pixels = registry, cache, max_pixels

    def validate_form(self, form: SegmentationForm) -> str:
        """Return the name of the model that `form` uses, or raise `UsageError`. It reads no file."""
        form.parse_prompts()
        model_name = self._registry.resolve_name(form.model)
        return model_name if form.mask is None else NO_MODEL

    def segment_image(self, form: SegmentationForm, *, is_cutout: bool = False) -> Result:
        """Return one result with all selected objects. Set `is_cutout` if it will be rendered as a cut-out."""
        strokes = [] if form.strokes is None else parse_strokes(form.strokes.file.read(MAX_JSON_BYTES + 1))
        result = self._predict(form)
        if form.objects == "largest":  # before the strokes, so that a restored part is kept even if it is separate
            result = next(result.select_objects("largest"))
        return apply_strokes(result, strokes, keep_foreground_colors=is_cutout) if strokes else result

    def _predict(self, form: SegmentationForm) -> Result:
        image = decode_upload(form.file, "file", self._max_pixels)
        if form.mask is not None:
            with open_upload(form.mask, "mask") as file:
                return Result.from_mask(image, file.read())
        depth = features = None
        if form.depth is not None:
            with open_upload(form.depth, "depth") as file:
                depth = read_depth(file)
        model_name = self._registry.resolve_name(form.model)
        model = self._registry.get_model(model_name)
        if prompts := form.parse_prompts():
            key = (model_name, form.detail, compute_upload_digest(form.file), compute_upload_digest(form.depth))
            features = self._cache.get_or_compute(
                key, lambda: model.extract_features(image, detail=form.detail, depth=depth)
            )
        return model.predict(
            image, **prompts, detail=form.detail, depth=depth, resegment=form.resegment, features=features
        )

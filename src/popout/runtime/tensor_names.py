"""The names of the tensors in a model file. docs/model-files.md describes the format."""

INPUT_NAME = "photos"
OUTPUT_NAME = "maps"
FEATURE_NAME = "features/{}"  # a backbone level, by its index from fine to coarse
INPUT_SIZE_NAME = "input_size"
SCALE_NAME = "{}/scale"  # the per-channel scale of an int8 weight

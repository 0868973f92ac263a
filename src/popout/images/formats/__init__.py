"""One reader for each file format that needs more than `PIL.Image.open`. Each returns an `ImageHeader`."""

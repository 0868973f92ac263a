"""The rows of the text and CSV forms of `Scores.as_dict`."""

from typing import Any

from popout.metrics.scores import ALL_LABELS


def format_heading(result: dict[str, Any]) -> str:
    """Return the number of images that were scored, and the size of the dataset if they are a subset."""
    count = result["images"]
    if result["subset"]:
        return f"A subset: {count:,} of {count + len(result['missing']):,} images"
    return f"{count:,} image{'s' * (count != 1)}"


def build_text_rows(result: dict[str, Any]) -> list[list[str]]:
    """Return a row for each metric, or a header and a row for each image or threshold."""
    if records := _get_detail_records(result):
        return [list(records[0]), *([_format_cell(cell) for cell in record.values()] for record in records)]
    intervals = {
        metric: f"95%: {_format_cell(bounds['low'])} to {_format_cell(bounds['high'])}"
        for metric, bounds in result.get("intervals", {}).items()
    }
    return [
        [label, _format_cell(result[metric]), intervals.get(metric, "")]
        for metric, label in ALL_LABELS.items()
        if metric in result
    ]


def build_csv_rows(result: dict[str, Any]) -> list[list[object]]:
    """Return a header and one row, or a row for each image or threshold."""
    summary = {key: result[key] for key in ("images", *ALL_LABELS) if key in result}
    for metric, bounds in result.get("intervals", {}).items():
        summary |= {f"{metric}_{bound}": value for bound, value in bounds.items()}
    common_columns = {"subset": result["subset"], "format": result["format"]}
    records = [record | common_columns for record in _get_detail_records(result) or [summary]]
    return [list(records[0]), *(list(record.values()) for record in records)]


def _get_detail_records(result: dict[str, Any]) -> list[dict[str, Any]]:
    if curves := result.get("curves"):
        return [{"threshold": index} | {name: curve[index] for name, curve in curves.items()} for index in range(256)]
    return result.get("per_image", [])


def _format_cell(value: object) -> str:
    return f"{value:.4f}" if isinstance(value, float) else str(value)

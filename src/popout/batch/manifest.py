"""The JSON Lines manifest: one line for each output, and one for each input that failed."""

import json

import msgspec

from popout.batch.tasks import TaskResult

MANIFEST_FORMAT_VERSION = 1


def format_manifest_lines(result: TaskResult) -> str:
    """Return the lines for one input. They are ASCII, so that even a file name that is not UTF-8 survives."""
    rows = [{"output": output.path, **msgspec.to_builtins(output.summary)} for output in result.outputs]
    return "".join(
        json.dumps({"format": MANIFEST_FORMAT_VERSION, "input": result.input_path, **row}) + "\n"
        for row in rows or [{"error": result.error}]
    )

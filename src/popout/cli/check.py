"""`popout check`: list the problems of a dataset."""

import json
from collections import Counter
from dataclasses import asdict
from pathlib import Path

import click

from popout.cli.options import EXISTING_DIRECTORY
from popout.cli.progress import progress_bar

CHECK_FORMAT_VERSION = 1


@click.command()
@click.argument("dataset", type=EXISTING_DIRECTORY)
@click.argument("masks", type=click.Path(exists=True, path_type=Path), required=False)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(dataset: Path, masks: Path | None, as_json: bool) -> None:
    """List a dataset's unpaired, unreadable, mis-sized, empty, inverted and duplicate files.

    DATASET holds an image directory and a mask directory, or is a labeling tool's export. Or pass the image
    directory as DATASET and the mask directory or annotation file as MASKS. The exit status is 1 if there is a problem.
    """
    from popout.datasets import check
    from popout.images import raise_pillow_pixel_limit

    raise_pillow_pixel_limit()
    with progress_bar("Checking") as progress:
        findings = check(dataset, masks, progress=progress)
    if as_json:
        click.echo(json.dumps({"format": CHECK_FORMAT_VERSION} | asdict(findings), indent=2, default=str))
    else:
        for problem in findings.problems:
            click.echo(f"{problem.kind:<11} {click.format_filename(problem.message)}")
        kind_counts = Counter(problem.kind for problem in findings.problems)
        summary = ", ".join(f"{count} {kind}" for kind, count in kind_counts.items()) or "no problems"
        splits = ", ".join(f"{count:,} {split}" for split, count in findings.splits.items())
        click.echo(f"{findings.pairs:,} pair{'s' * (findings.pairs != 1)}{splits and f' ({splits})'}: {summary}.")
    if findings.problems:
        raise SystemExit(1)

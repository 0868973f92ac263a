"""`popout bench`."""

import click

from popout.cli.options import POSITIVE, device_option


@click.command()
@click.option(
    "-m", "--model", "models", multiple=True, metavar="MODEL", help="Repeat for more.  [default: every built-in model]"
)
@device_option
@click.option(
    "--size", type=(click.IntRange(1, 10_000),) * 2, default=(400, 300), metavar="W H", help="The image's size."
)
@click.option(
    "--batch",
    "batch_size",
    type=click.IntRange(1, 256),
    help="The batch size, for throughput.  [default: 1; on a GPU, 16]",
)
@click.option("--seconds", type=POSITIVE, default=3.0, help="The duration of each measurement.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list.")
def command(
    models: tuple[str, ...], device: str, size: tuple[int, int], batch_size: int | None, seconds: float, as_json: bool
) -> None:
    """Measure latency and throughput on this machine.

    Both run from a JPEG's bytes to a map at the image's size. Latency is the median time for one image at a time, with
    every core on it; throughput is images per second, with an image or batch on each core.
    """
    import json

    from popout.inference import load
    from popout.inference.benchmark import measure_latency, measure_throughput
    from popout.inference.registry import get_builtin_path, list_builtin_models
    from popout.system import get_cpu_count

    batch_size = batch_size or (1 if device == "cpu" else 16)
    settings = {"device": device, "cores": get_cpu_count(), "size": size, "batch": batch_size}
    rows = []
    for name in models or list_builtin_models():
        model = name if models else get_builtin_path(name)
        milliseconds = 1000 * measure_latency(load(model, device=device), seconds, size)
        throughput = measure_throughput(
            load(model, device=device, threads=1), seconds, size, get_cpu_count(), batch_size
        )
        rows.append({"model": name, **settings, "latency_ms": milliseconds, "photos_per_second": throughput})
        if not as_json:
            click.echo(
                f"{name}: latency {milliseconds:.1f} ms; throughput {throughput:.1f} images/s at batch {batch_size} "
                f"({size[0]}x{size[1]} images, {device}, {get_cpu_count()} cores)"
            )
    if as_json:
        click.echo(json.dumps(rows, indent=2))

"""`popout models`: print model cards."""

from typing import TYPE_CHECKING

import click

from popout.cli.options import WildcardArgument

if TYPE_CHECKING:
    from popout.model_card import Card

RECIPE_SOURCES = {"backbone_from": "backbone from", "teacher": "distilled from"}


@click.command()
@click.argument("models", nargs=-1, cls=WildcardArgument, metavar="[MODEL]...")
@click.option("--json", "as_json", is_flag=True, help="Print the complete cards as a JSON list.")
def command(models: tuple[str, ...], as_json: bool) -> None:
    """Show the cards of the built-in models, or of each MODEL."""
    import msgspec

    from popout.inference.registry import get_builtin_path, list_builtin_models, read_card, resolve_model_path

    paths = map(resolve_model_path, models) if models else map(get_builtin_path, list_builtin_models())
    cards = [(read_card(path), path.stat().st_size) for path in paths]
    if as_json:
        records = [msgspec.to_builtins(card) | {"bytes": file_size} for card, file_size in cards]
        click.echo(msgspec.json.format(msgspec.json.encode(records)))
    else:
        click.echo("\n\n".join(format_card(card, file_size) for card, file_size in cards))


def format_card(card: "Card", file_size: int) -> str:
    parts = card.architecture
    input_size = f"{card.size}x{card.size}{' RGB-D' if parts.depth else ''}"
    calibration = card.calibration and f", calibrated on {card.calibration}"
    rows = [
        ("network", f"{parts.backbone} + {parts.context} + {parts.decoder}, at {input_size}"),
        ("size", f"{card.parameters / 1e6:.1f} M parameters, {card.macs / 1e9:.1f} GMACs"),
        ("file", f"{file_size / 1e6:.1f} MB, {card.weights}{calibration}"),
    ]
    for stage in card.training:
        duration = f"{stage.photos_seen:,} samples in {stage.minutes:g} minutes on {stage.hardware}"
        sources = "".join(
            f", {label} {stage.recipe[key]}" for key, label in RECIPE_SOURCES.items() if stage.recipe.get(key)
        )
        unlabelled = f", {stage.unlabelled:,} unlabelled images" if stage.unlabelled else ""
        rows.append(("training", f"{stage.data} ({stage.pairs:,} pairs{unlabelled}): {duration}{sources}"))
    for dataset_name, scores in card.scores.items():
        rows.append((dataset_name, f"MAE {scores['mae'].value:.4f}, weighted F {scores['weighted_f'].value:.4f}"))
    rows += card.terms.items()
    heading = f"{click.style(card.name, bold=True)}  {card.description}"
    return "\n".join([heading, *(f"  {label:<10} {text}" for label, text in rows)])

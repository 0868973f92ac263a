import pytest
import tomli_w
from msgspec.structs import replace

from popout import UsageError
from popout.inference.registry import get_builtin_path, list_builtin_models, read_card
from popout.networks import ABLATIONS
from popout.training import read_recipe
from popout.training.recipe import get_default_recipe, list_builtin_recipes, parse_recipe


@pytest.mark.parametrize("name", list_builtin_recipes())
def test_builtin_recipe_round_trips_through_toml(name, tmp_path):
    recipe = read_recipe(name)
    (tmp_path / "saved.toml").write_text(tomli_w.dumps(recipe.to_dict()))
    assert read_recipe(tmp_path / "saved.toml") == recipe


@pytest.mark.parametrize("name", list_builtin_models())
def test_builtin_model_starts_with_the_recipe_of_its_name(name):
    stored = parse_recipe(read_card(get_builtin_path(name)).training[0].recipe)
    if name == "fast":  # its second stage widened the head
        stored = stored.with_settings({"network.decoder": "taper4"})
    assert replace(stored, description="") == replace(read_recipe(name), description="")


@pytest.mark.parametrize(
    ("paper", "row", "batch_size", "epochs"), [("gscinet", "mscam+afsim", 12, 150), ("mfdanet", "rcie+dda", 16, 100)]
)
def test_paper_recipes_have_the_published_settings(paper, row, batch_size, epochs):
    recipe = read_recipe(f"{paper}-paper")
    assert (recipe.network, recipe.size) == (ABLATIONS[paper][row], 320)
    assert (recipe.batch_size, recipe.epochs, recipe.edge_weight) == (batch_size, epochs, 0)
    config = recipe.optimizer
    assert (config.name, config.learning_rate, config.backbone_learning_rate) == ("adam", 5e-5, 5e-5)
    assert (config.weight_decay, config.schedule, config.warmup_fraction) == (5e-4, "constant", 0)
    assert config.frozen_backbone_fraction == 0


@pytest.mark.parametrize(("model", "name"), [(None, "accurate"), ("accurate", "finetune"), ("fast", "finetune-mobile")])
def test_default_recipe_depends_on_the_initial_model(model, name):
    assert get_default_recipe(model) == name


def test_recipe_with_crlf_and_bom_is_read_and_utf16_is_refused(recipe_file, tmp_path):
    path = tmp_path / "notepad.toml"
    path.write_bytes(recipe_file.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert read_recipe(path) == read_recipe(recipe_file)
    path.write_text(recipe_file.read_text(), encoding="utf-16")
    with pytest.raises(UsageError, match="save it as UTF-8"):
        read_recipe(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("batchsize = 4", "Did you mean 'batch_size'"),
        ("[optimizer]\nlearningrate = 1", "Did you mean 'optimizer.learning_rate'"),
        ("[augment]\ncolor = 0.1", "Did you mean 'augment."),
        ("[augment]\nbatch_size = 2", "Did you mean 'batch_size'"),
        ("[optimizer]\nrate = 1\nlearning_rate = 2", "both 'learning_rate' and"),
        ("format = 3", "reads up to 2"),
        ("batch_size = 0", "batch_size"),
        ("minutes = nan", "minutes"),
        ("size = ", "line 1"),
    ],
)
def test_error_names_the_mistake(tmp_path, text, message):
    (tmp_path / "recipe.toml").write_text(text + "\n")
    with pytest.raises(UsageError, match=message):
        read_recipe(tmp_path / "recipe.toml")


def test_settings_and_durations_override_the_recipe():
    settings = ["network.backbone=resnet18", "optimizer.learning_rate = 1e-4", "steps=7", "losses.ssim=0.5"]
    recipe = read_recipe("gscinet", settings)
    assert (recipe.network.backbone, recipe.optimizer.learning_rate) == ("resnet18", 1e-4)
    assert (recipe.steps, recipe.minutes, recipe.losses) == (7, None, {"bce": 1, "iou": 1, "ssim": 0.5})
    assert recipe.with_duration(minutes=None, epochs=None) == recipe
    assert (recipe.with_duration(minutes=2).minutes, recipe.with_duration(minutes=2).steps) == (2, None)

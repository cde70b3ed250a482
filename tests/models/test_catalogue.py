"""The shipped weights."""

import shlex
from dataclasses import replace

import pytest
import timm
import torch
from PIL import Image, ImageDraw

import timm_sattn
from tests.making import train_tiny
from timm_sattn import SattnError
from timm_sattn.data.credits import credit_of
from timm_sattn.data.sources import open_dataset
from timm_sattn.models import catalogue
from timm_sattn.reporting.grid import font
from timm_sattn.training.recipe_files import find_recipe, parse_settings, read_recipe

NAME, CONVNEXT = "streamlined_resnet50.ft_cifar10", "streamlined_convnext_tiny"
DELTAS = [name for name, entry in catalogue.ENTRIES.items() if entry.hub_id]
GLIMPSES = {"ram.mnist", "ram.mnist_cluttered", "dram.mnist_strings"}


def test_the_tags_are_registered_and_small():
    models = [f"{gate}_resnet50" for gate in ("streamlined", "cbam", "eca")] + [CONVNEXT]
    tags = {f"{m}.ft_{data}" for m in models for data in ("cifar10", "cifar100", "aircraft20")}
    listed = {model.name for model in timm_sattn.zoo_list()}
    assert listed == tags | GLIMPSES <= set(timm.list_pretrained())
    sizes = {name: entry.delta_path.stat().st_size for name, entry in catalogue.ENTRIES.items()}
    assert sum(sizes.values()) < 52e6
    assert max(sizes[name] for name in GLIMPSES) < 2e6
    assert max(size for name, size in sizes.items() if CONVNEXT in name) < 4e6
    assert timm.get_pretrained_cfg(CONVNEXT).tag == "fb_in22k"


def test_only_aircraft_entries_are_non_commercial():
    for model in timm_sattn.zoo_list():
        aircraft = "aircraft" in model.name
        assert model.licence == ("non-commercial-research" if aircraft else "apache-2.0")


@pytest.mark.parametrize("name", DELTAS)
@torch.no_grad()
def test_flat_and_noisy_images_give_ordinary_logits(name):
    model = timm.create_model(name, pretrained=True).eval()
    cfg = model.pretrained_cfg
    assert len(cfg["label_names"]) == model.num_classes
    noise = torch.rand(3, 96, 96, generator=torch.Generator().manual_seed(0))
    images = torch.stack([torch.zeros_like(noise), torch.ones_like(noise), noise])
    images = (images - torch.tensor(cfg["mean"])[:, None, None]) / torch.tensor(cfg["std"])[
        :, None, None
    ]
    logits = model(images)
    assert logits.abs().max() < 30
    torch.testing.assert_close(model.half()(images.half()).float(), logits, atol=0.3, rtol=0)


@pytest.mark.parametrize("name", DELTAS)
def test_an_entry_classifies_real_images(name, sample):
    data = name.partition(".ft_")[2].replace("aircraft20", "aircraft")
    test = open_dataset(sample(f"{data}-sample")).test
    count, least = {"cifar10": (50, 45), "cifar100": (50, 33), "aircraft": (15, 10)}[data]
    samples = test[:: len(test) // count]
    results = timm_sattn.predict(name, [sample.source for sample in samples], topk=1)
    assert sum(r.labels == [s.label] for r, s in zip(results, samples, strict=True)) >= least


@pytest.mark.parametrize("name", sorted(GLIMPSES))
def test_a_glimpse_entry_reads_printed_digits(name):
    classifier, right = timm_sattn.load(name), 0
    height, width = classifier.preprocessing.size
    for number in range(10):
        text = str(number * 111 + 102)[: 3 if "strings" in name else 0] or str(number)
        image = Image.new("L", (width, height))
        for place, digit in enumerate(text):
            centre = width // 2 + 20 * (place - len(text) // 2), height // 2
            ImageDraw.Draw(image).text(centre, digit, 255, font("DejaVuSans-Oblique.ttf", 26), "mm")
        right += classifier.predict(image, 1)[0].labels == [text]
    assert right >= 7


@pytest.mark.parametrize("name", [NAME, f"{CONVNEXT}.ft_cifar100"])
def test_a_tag_takes_timms_options(name):
    images, whole = torch.randn(1, 3, 64, 64), timm.create_model(name, pretrained=True).eval()
    other = timm.create_model(name, pretrained=True, num_classes=3).eval()
    pyramid = timm.create_model(name, pretrained=True, features_only=True).eval()
    assert other(images).shape == (1, 3)
    assert torch.equal(other.forward_features(images), whole.forward_features(images))
    assert torch.equal(pyramid(images)[-1], whole.forward_features(images))


def test_a_tag_can_be_fine_tuned_and_passes_on_its_licence(data, tmp_path):
    settings = {"pretrained": True, "model_kwargs": {}, "epochs": 1, "batch_size": 36}
    run = train_tiny(data, tmp_path, settings, model="eca_resnet50.ft_aircraft20")
    model = timm.create_model(f"local-dir:{run.model}", pretrained=True)
    assert model.pretrained_cfg["label_names"] == ["blue", "green", "red"]
    assert model.pretrained_cfg["license"] == "non-commercial-research"


@pytest.mark.parametrize("field", ["delta_sha256", "backbone_sha256"])
def test_a_wrong_checksum_is_refused(field, monkeypatch):
    monkeypatch.setitem(catalogue.ENTRIES, NAME, replace(catalogue.ENTRIES[NAME], **{field: "0"}))
    with pytest.raises(SattnError, match="checksum"):
        timm.create_model(NAME, pretrained=True)


@pytest.mark.parametrize("entry", catalogue.ENTRIES.values(), ids=list(catalogue.ENTRIES))
def test_an_entrys_command_still_gives_its_recipe(entry):
    record, words = entry.config["timm_sattn"], shlex.split(entry.command)
    assert words[:3] == ["timm-sattn", "train", record["data"]["name"]]
    pairs = list(zip(words[3::2], words[4::2], strict=True))
    flags = {flag[2:].replace("-", "_"): value for flag, value in pairs if flag != "--set"}
    assert flags.pop("model") == entry.config["architecture"]
    name = flags.pop("recipe", None)
    settings = [f"{key}={value}" for key, value in flags.items()]
    settings += [value for flag, value in pairs if flag == "--set"]
    file = name and find_recipe(name, credit_of(words[2]).family)
    asked = read_recipe(file, parse_settings(settings)).given()
    if side := asked.pop("img_size", None):
        asked["input_size"] = [3, side, side]
    asked = {k: v for k, v in asked.items() if k not in ("model", "sattn", "val_split")}
    assert asked == {key: record["recipe"].get(key, value) for key, value in asked.items()}

from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice

import numpy as np
import pytest
import timm
import torch
from PIL import Image

import timm_sattn
from tests.making import picture, train_tiny
from timm_sattn import SattnError


@pytest.fixture(scope="module")
def classifier(run):
    return timm_sattn.load(run.folder)


def test_every_kind_of_input_gives_the_same_answer(classifier, run, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    image, file = picture(3, colour=(220, 30, 30)), tmp_path / "a.png"
    image.rotate(90, expand=True).save(file, exif=exif)
    [expected] = classifier.predict(file)
    assert (classifier.labels, expected.labels[0]) == (run.labels, "red")
    pixels = np.asarray(image)
    forms = [str(file), file.read_bytes(), Image.open(file), image.convert("RGBA"), pixels]
    results = [
        *(classifier.predict(form)[0] for form in forms),
        *classifier.predict(iter(forms)),
        *timm_sattn.predict(run.model, np.stack([pixels] * 2)),
    ]
    assert [one.probs for one in results] == [pytest.approx(expected.probs, abs=1e-5)] * 12
    assert [one.file for one in results[-2:]] == ["image 0", "image 1"]


def test_bad_inputs(classifier):
    assert classifier.predict([b"<html>", picture(0)])[0].error == "image 0: not an image."
    assert classifier.predict([]) == []
    for wrong in (np.zeros((8, 8, 3)), np.zeros((3, 8, 8), np.uint8), torch.zeros(3, 8, 8), None):
        with pytest.raises(SattnError, match="or a uint8 array"):
            classifier.predict(wrong)
    with pytest.raises(SattnError, match="image 0: not an image"):
        classifier.embed(b"<html>")


def test_an_endless_source_is_read_only_a_little_ahead_and_may_reuse_its_buffer(classifier):
    numbers, frame = count(), np.zeros((8, 8, 3), np.uint8)

    def camera():
        for number in numbers:
            frame[:] = (220, 30, 30) if number % 2 else (30, 30, 220)
            yield frame

    results = list(islice(classifier.stream(camera()), 200))
    assert [one.labels[0] for one in results] == ["blue", "red"] * 100
    assert next(numbers) < 400


@pytest.mark.parametrize(
    "model", ["eca_resnet50", "bilinear_cbam_resnet50", "racnn_streamlined_resnet50"]
)
def test_embeddings_are_what_the_head_sees(data, tmp_path, model):
    run = train_tiny(data, tmp_path / "run", {"epochs": 1}, model=model)
    done = timm_sattn.embed(run.model, data / "val", tmp_path / "a.npz")
    module, seen = timm.create_model(f"local-dir:{run.model}", pretrained=True).eval(), []
    module.get_classifier().register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    with torch.no_grad():
        module(torch.stack([transform(Image.open(file)) for file in done.files]))
    stored = np.load(tmp_path / "a.npz")
    assert stored["files"].tolist() == [*map(str, sorted(data.glob("val/*/*")))]
    assert np.allclose(stored["embeddings"], seen[0], atol=1e-3)


def test_explain_gives_the_commands_map(classifier, run, data, tmp_path):
    file = data / "test/red/0.png"
    evidence = classifier.explain(file.read_bytes(), "red", "gradcam", stage=1)
    [maps] = timm_sattn.explain(
        file, run.model, tmp_path / "a.png", label="red", method="gradcam", stage=1
    ).maps
    assert (evidence.label, evidence.prob) == ("red", pytest.approx(float(maps.probs)))
    assert evidence.heat.shape == evidence.overlay().size == (32, 32)
    assert np.corrcoef(evidence.heat[2::4, 2::4].flat, maps.heat.numpy().flat)[0, 1] > 0.95


def test_threads_share_it(classifier):
    images = [picture(seed) for seed in range(60)]

    def answer(number):
        image = images[number]
        if number % 2:
            return classifier.explain(image, method="gradcam", stage=1).heat.ravel().tolist()
        return classifier.predict(image)[0].probs

    alone = [*map(answer, range(60))]
    with ThreadPoolExecutor(6) as pool:
        assert [*pool.map(answer, range(60))] == [pytest.approx(one, abs=1e-4) for one in alone]

import json
import shutil
from pathlib import Path

import pytest
import timm
import torch

import timm_sattn
from tests.making import class_folders, picture, split_of, train_tiny
from timm_sattn import SattnError
from timm_sattn.inference.onnx_export import quantize

onnxruntime = pytest.importorskip("onnxruntime")


@pytest.mark.parametrize("model", ["streamlined_resnet50", "cbam_resnet50", "eca_resnet50"])
def test_the_file_agrees_with_pytorch_and_describes_itself(data, tmp_path, model):
    run = train_tiny(data, tmp_path / "run", model=model)
    file = timm_sattn.export(run.model, tmp_path / "out/model.onnx").file
    assert {one.name for one in file.parent.iterdir()} == {"model.onnx", "model.onnx.seen"}
    session = onnxruntime.InferenceSession(file)
    module = timm.create_model(f"local-dir:{run.model}", pretrained=True).eval()
    for count in (1, 3):
        images = torch.randn(count, 3, 32, 32)
        [logits] = session.run(["logits"], {"images": images.numpy()})
        torch.testing.assert_close(torch.from_numpy(logits), module(images), atol=1e-4, rtol=1e-4)
    config = json.loads(session.get_modelmeta().custom_metadata_map["timm_config"])
    assert (config["label_names"], config["pretrained_cfg"]["input_size"]) == (
        run.labels,
        [3, 32, 32],
    )
    assert timm_sattn.evaluate(file, data).loss == pytest.approx(run.scores.loss, abs=1e-4)
    assert str(Path(timm.__file__).parent).encode() not in file.read_bytes()


def test_int8_reports_its_agreement_and_never_reads_the_test_split(run, data, tmp_path):
    root = shutil.copytree(data, tmp_path / "data")
    for file in root.glob("test/*/*"):
        file.write_bytes(b"")
    done = timm_sattn.export(run.model, tmp_path / "small.onnx", int8=root)
    small, full = (timm_sattn.predict(model, root / "val") for model in (done.file, run.model))
    same = [a.labels[0] == b.labels[0] for a, b in zip(small, full, strict=True)]
    assert (done.compared, done.agreement) == (9, pytest.approx(100 * sum(same) / 9))
    assert done.agreement > 80
    assert b"QuantizeLinear" in done.file.read_bytes()


@pytest.mark.parametrize("conv_mlp", [False, True])
def test_int8_spares_a_residual_stream_with_a_huge_channel(tmp_path, conv_mlp):
    class Stream(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Conv2d(16, 16, 1) if conv_mlp else torch.nn.Linear(16, 16)

        def forward(self, images):
            stream, axis = images + torch.tensor([1000.0] + [0.0] * 16), 1 if conv_mlp else 3
            for _ in range(3):
                normed = torch.nn.functional.layer_norm(stream[..., 1:], [16]).movedim(3, axis)
                branch = self.layer(normed).movedim(axis, 3)
                stream = stream + torch.nn.functional.pad(branch, (1, 0))
            return stream[..., 1:].flatten(1)

    torch.manual_seed(0)
    model, images, full = Stream().eval(), torch.randn(16, 3, 17, 17), tmp_path / "full.onnx"
    torch.onnx.export(model, (images[:4],), full, input_names=["images"], external_data=False)
    quantize(full, small := tmp_path / "small.onnx", images)
    [logits] = onnxruntime.InferenceSession(small).run(None, {"images": images[:4].numpy()})
    assert 1e-4 < (torch.from_numpy(logits) - model(images[:4])).std() < 0.1


def test_a_wrong_export_is_not_written(run, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "timm_sattn.layers.streamlined._NarrowTail.forward", lambda _, h, shortcut: -shortcut
    )
    (tmp_path / "model.onnx").write_text("an earlier file with a timm_config")
    with pytest.raises(SattnError, match="differs from PyTorch"):
        timm_sattn.export(run.model, tmp_path / "model.onnx")
    assert [file.read_text() for file in tmp_path.iterdir()] == [
        "an earlier file with a timm_config"
    ]
    with pytest.raises(SattnError, match="Cannot open"):
        timm_sattn.predict(tmp_path / "model.onnx", "a.png")


def test_the_record_lies_beside_the_file_and_int8_compares_on_new_images(tmp_path):
    data = class_folders(tmp_path / "data", count=10)
    run = train_tiny(data, tmp_path / "run")
    done = timm_sattn.export(run.model, tmp_path / "small.onnx", int8=data)
    assert done.compared == timm_sattn.evaluate(done.file, data).n == run.scores.n == 3
    content = done.file.read_bytes()
    assert not any(sample.id in content for sample in split_of(data).samples)
    picture(1).save(data / "red/new.png")
    shutil.copy(run.model / "model.safetensors", tmp_path / "small.onnx.seen")
    assert timm_sattn.evaluate(done.file, data).may_include_training


def test_int8_reports_no_agreement_on_learnt_images(data, tmp_path):
    run = train_tiny(data, tmp_path / "run", {"sattn.train_on_val": True})
    done = timm_sattn.export(run.model, tmp_path / "small.onnx", int8=data)
    assert (done.compared, done.agreement) == (0, None)
    assert timm_sattn.evaluate(done.file, data).n == run.scores.n


def test_a_model_too_large_for_one_file_is_refused(run, tmp_path, monkeypatch):
    monkeypatch.setattr("timm_sattn.inference.onnx_export.MAX_BYTES", 1000)
    with pytest.raises(SattnError, match="one ONNX file takes"):
        timm_sattn.export(run.model, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())

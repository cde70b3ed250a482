import shutil

import pytest
import timm
import torch
from timm.task import LogitDistillationTask
from torch import nn

from tests.making import TINY, class_folders, plain_timm_logits, stirred, train_tiny
from timm_sattn import SattnError
from timm_sattn.data.preprocessing import Preprocessing
from timm_sattn.data.samples import Sample
from timm_sattn.tasks import MultiLabel, SingleLabel
from timm_sattn.training.objective import Objective
from timm_sattn.training.recipe import Recipe
from timm_sattn.training.teacher import Teacher

CPU = torch.device("cpu")


@pytest.mark.parametrize("weights", [{}, {"task_loss_weight": 0.3}, {"distill_loss_weight": 2}])
def test_the_loss_is_timms(weights):
    student, teacher = (
        stirred(timm.create_model(n, num_classes=4, **TINY)) for n in ("resnet18", "resnet50")
    )
    teacher.fc.weight.data *= 50
    images, targets = torch.randn(5, 3, 32, 32), torch.tensor([0, 1, 2, 3, 0])
    criterion = nn.CrossEntropyLoss(label_smoothing=0.1)
    theirs = LogitDistillationTask(student, teacher, criterion, temperature=4, **weights)
    ours = Objective(student, SingleLabel(), Recipe(**weights), teacher)
    torch.testing.assert_close(ours(images, torch.eye(4)[targets]), theirs(images, targets)["loss"])


def test_a_teacher_gets_its_own_input_and_its_labels_match_by_name(run, data):
    files = sorted(data.glob("test/*/0.png"))
    cfg = {"input_size": (3, 64, 80), "mean": (0.1, 0.2, 0.3), "std": (1, 2, 3), "crop_pct": 1}
    student = Preprocessing.of(cfg, crop_mode="squash", interpolation="bicubic")
    pixels = torch.stack([torch.tensor(student.pixels(Sample(file))) for file in files])
    teacher = Teacher(str(run.model), student, ["red", "blue", "green"], SingleLabel(), CPU)
    expected = plain_timm_logits(f"local-dir:{run.model}", files)[:, [2, 0, 1]]
    ours = teacher(student.normalize(pixels.permute(0, 3, 1, 2)))
    torch.testing.assert_close(ours, expected, atol=0.05, rtol=0)
    with pytest.raises(SattnError, match="differ in the classes 'green', 'pink'"):
        Teacher(str(run.model), student, ["red", "blue", "pink"], SingleLabel(), CPU)
    with pytest.raises(SattnError, match="no multilabel model"):
        Teacher(str(run.model), student, run.labels, MultiLabel(), CPU)


def test_a_student_learns_from_the_teacher_alone_and_inherits_its_record(run, data, tmp_path):
    root = class_folders(tmp_path / "data/train", ["green", "blue", "red"], 16, seed=5).parent
    shutil.copytree(data / "test", root / "test")
    shutil.copy(data / "train/red/0.png", root / "test/red/taught.png")
    settings = {
        "kd_model_name": str(run.folder),
        "task_loss_weight": 0,
        "kd_temperature": 1,
        "epochs": 16,
        "sattn.keep": "last",
    }
    student = train_tiny(root, tmp_path / "run", settings, model="resnet18")
    assert student.scores.top1 > 80  # Its own labels are all wrong.
    assert student.scores.left_out == {"learnt": 1}
    assert str(run.folder) not in (student.model / "config.json").read_text()

"""What labels and logits mean. Each kind of task is one file, and one entry of `TASKS`."""

from timm_sattn.tasks.multi_label import MultiLabel
from timm_sattn.tasks.scores import Scores
from timm_sattn.tasks.sequence import Strings
from timm_sattn.tasks.single_label import SingleLabel
from timm_sattn.tasks.task import Task

TASKS: dict[str, type[Task]] = {task().kind: task for task in (SingleLabel, MultiLabel, Strings)}

__all__ = ["TASKS", "MultiLabel", "Scores", "SingleLabel", "Strings", "Task"]

"""Sends a run's figures to TensorBoard or to Weights & Biases."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from timm_sattn.errors import SattnError, first_line, suggest
from timm_sattn.extras import from_extra
from timm_sattn.storage.run_folder import Run

#: Takes figures by name, and the epoch.
Write = Callable[[Mapping[str, float], int], None]


@contextmanager
def _tensorboard(board: Any, run: Run) -> Iterator[Write]:
    with board.SummaryWriter(run.folder / "tensorboard", purge_step=0) as writer:

        def write(figures: Mapping[str, float], epoch: int) -> None:
            for name, value in figures.items():
                writer.add_scalar(name, value, epoch)
            writer.flush()

        yield write


@contextmanager
def _wandb(wandb: Any, run: Run) -> Iterator[Write]:
    try:
        tracked = wandb.init(
            project=wandb.setup().settings.project or "timm-sattn",
            name=run.folder.resolve().name,
            dir=run.folder,
            config=run.recipe,
            reinit="create_new",
        )
    except wandb.Error as error:
        raise SattnError(
            f"Weights & Biases did not start ({first_line(error)}). Run 'wandb login', or set "
            "WANDB_MODE=offline."
        ) from error
    with tracked:
        yield lambda figures, epoch: tracked.log(dict(figures), step=epoch)


_LOGS = {"tensorboard": ("torch.utils.tensorboard", _tensorboard), "wandb": ("wandb", _wandb)}


def require_logs(names: Sequence[str]) -> None:
    for name in names:
        if name not in _LOGS:
            raise SattnError(
                f"--log takes {' or '.join(_LOGS)}, not '{name}'.{suggest(name, _LOGS)}"
            )
        from_extra(name, _LOGS[name][0])


class Logs(ExitStack):
    """Starts from the first epoch, so that a resumed run's curves are whole."""

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__()
        self.names, self._writers, self._written = names, dict[str, Write](), 0

    def update(self, run: Run) -> None:
        rows = [dict(row) for row in run.history[self._written :]]
        self._written = len(run.history)
        if scores := run.scores:
            figures = {
                f"final/{scores.split}_{key}": getattr(scores, key) for key in scores.figures
            }
            rows.append(figures | {"epoch": len(run.history)})
        for name in self.names:
            if name not in self._writers:
                module, start = _LOGS[name]
                self._writers[name] = self.enter_context(start(from_extra(name, module), run))
            for row in rows:
                self._writers[name](
                    {k: v for k, v in row.items() if k != "epoch"}, int(row["epoch"])
                )

"""`compare`: whether models differ by more than noise, from what their runs saved."""

from collections.abc import Sequence
from pathlib import Path

from timm_sattn.errors import SattnError
from timm_sattn.outputs import PAGE_MARK, output_file
from timm_sattn.reporting.comparison import Comparison, compare_runs
from timm_sattn.reporting.page import render_page
from timm_sattn.storage.atomic import write_bytes
from timm_sattn.storage.model_folder import CONFIG
from timm_sattn.storage.run_folder import MODEL, RECORD, Run, read_run, runs_below


def compare(
    runs: str | Path | Sequence[str | Path],
    out: str | Path | None = None,
    *,
    baseline: str | None = None,
) -> Comparison:
    """Compare run folders, or the runs below a folder. With `out`, also write the page."""
    page = None if out is None else output_file(out, PAGE_MARK, ".html", ".htm")
    folders = [runs] if isinstance(runs, str | Path) else runs
    found = {
        run.folder.resolve(): run
        for folder in folders
        for run in _runs_in(Path(folder).expanduser())
    }
    if not found:
        raise SattnError("No runs were given.")
    for run in found.values():
        if not run.finished:
            raise SattnError(f"{run.folder} has not finished. Run its 'train' command again.")
        if not run.scores:
            raise SattnError(f"{run.folder} had no test or validation images, so it has no score.")
    comparison = compare_runs(list(found.values()), baseline)
    if page:
        write_bytes(page, render_page(comparison).encode())
    return comparison


def _runs_in(folder: Path) -> list[Run]:
    if folder.name == MODEL and (folder.parent / RECORD).exists():
        folder = folder.parent
    if (folder / CONFIG).exists() and not (folder / RECORD).exists():
        raise SattnError(
            f"{folder} is a model folder with no results. If it came from train.py, convert it "
            "again, with data that has a test or validation split."
        )
    return runs_below(folder) or [read_run(folder)]

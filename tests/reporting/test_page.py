import shutil
import statistics

import pytest

import timm_sattn
from tests.making import QUICK, split_folders, train_tiny
from timm_sattn import SattnError
from timm_sattn.reporting.classes import class_accuracy, confusions, mistakes

LABELS = ["<b>x", "=1+1", "a: b", "$x$", "<img src=x onerror=alert(1)>", "犬" * 40]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    root = tmp_path_factory.mktemp("study")
    data = split_folders(root / "<i>data", LABELS)
    runs = timm_sattn.train(
        data, root / "runs", model=["eca_resnet50", "resnet50"], seeds=2, settings=QUICK
    )
    return root, runs


def test_seeds_are_grouped_and_the_plain_model_is_the_baseline(study):
    root, runs = study
    comparison = timm_sattn.compare([root / "runs", runs[0].folder])
    _, plain, eca = comparison.table()
    top1 = [run.scores.top1 for run in runs]
    assert plain[:3] == [
        "resnet50",
        "2",
        f"{statistics.mean(top1[1::2]):.2f} ± {statistics.stdev(top1[1::2]):.2f}",
    ]
    assert eca[0] == "eca_resnet50"
    assert comparison.groups[1].difference.points == pytest.approx(
        statistics.mean(top1[::2]) - statistics.mean(top1[1::2])
    )
    assert comparison.warnings == []
    assert (
        timm_sattn.compare(root / "runs", baseline="eca_resnet50").groups[0].name == "eca_resnet50"
    )


def test_classes_and_mistakes_agree_with_predict(study):
    root, runs = study
    [group] = timm_sattn.compare(runs[0].folder).groups
    results = timm_sattn.predict(runs[0].model, root / "<i>data/test")
    rows = [(result.file.split("/")[-2], result.labels[0], result.probs[0]) for result in results]
    assert class_accuracy(group) == {k: 20 * sum(a == b == k for a, b, _ in rows) for k in LABELS}
    matrix = confusions(group.results)
    cells = [
        (matrix.labels[a], matrix.labels[b])
        for a, b, count, _ in matrix.cells
        for _ in range(count)
    ]
    assert sorted(cells) == sorted(row[:2] for row in rows)
    worst = sorted((prob for truth, guess, prob in rows if truth != guess), reverse=True)[:12]
    assert [mistake.prob for mistake in mistakes(group)] == pytest.approx(worst, abs=1e-4)
    assert worst


def test_other_data_and_recipes_are_warned_of(study, run, data, tmp_path):
    comparison = timm_sattn.compare([study[1][1].folder, run.folder])
    assert (comparison.groups[1].difference, comparison.verdicts()) == (None, [])
    assert "different data" in comparison.warnings[0]
    slower = train_tiny(data, tmp_path / "slow", {"epochs": 8, "lr": 0.001})
    comparison = timm_sattn.compare(
        [run.folder, slower.folder, shutil.copytree(run.folder, tmp_path / "copy")]
    )
    assert [group.name for group in comparison.groups] == [
        f"streamlined_resnet50 (lr {lr})" for lr in (0.01, 0.001)
    ]
    assert [warning[:24] for warning in comparison.warnings] == [
        "copy repeats run, seed a",
        "The recipes differ in lr",
        "One seed does not show h",
    ]
    with pytest.raises(SattnError, match="not a run folder"):
        timm_sattn.compare(data)


@pytest.mark.parametrize("width", [1280, 375])
def test_the_page_in_a_browser(study, width):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs chromium or google-chrome on the PATH")
    url, requests = (study[0] / "runs/report.html").as_uri(), []
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=quiet)
        page = browser.new_page(viewport={"width": width, "height": 800})
        page.on("request", lambda request: requests.append(request.url))
        page.goto(url)
        page.locator("summary").last.click()
        assert page.locator("h1").inner_text() == "2 models on <i>data"
        assert set(page.locator("#classes tbody th").all_inner_texts()) == set(LABELS)
        assert page.locator("#summary tbody tr").count() == 2
        assert page.evaluate(
            "document.images.length > 3 && [...document.images].every(i => i.naturalWidth)"
        )
        assert page.evaluate("document.documentElement.scrollWidth") == width
        browser.close()
    assert [request for request in requests if not request.startswith("data:")] == [url]

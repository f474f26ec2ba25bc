import base64
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from helpers import TINY, read, run, write_images

from proxyless_cli.report.charts import pareto_front
from proxyless_cli.report.records import read_records


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.charts = set(), "", []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        for name, value in attributes:
            if name in ("src", "href"):
                svg = base64.b64decode(re.fullmatch(r"data:image/svg\+xml;base64,(.+)", value)[1])
                self.charts.append(" ".join(ElementTree.fromstring(svg).itertext()))

    def handle_data(self, data):
        self.text += data


def test_a_retraining_is_shown_with_its_search(trained, tmp_path, capsys):
    run("report", "report", f"run={trained / 'r'}")
    terminal, page = capsys.readouterr().out, Page(tmp_path / "report" / "report.html")
    result = read(trained / "r" / "result.json")
    for text in ("supernet", "retrained", f"{result['top1']:.2f}", f"{result['measured_ms']:.3f}"):
        assert text in terminal
        assert text in page.text
    for text in ("Confusion matrix", "Path probabilities", "Predicted against measured", "4x4x16"):
        assert text in page.text
    fronts = [chart for chart in page.charts if "Pareto front" in chart]
    assert [("supernet" in chart, "retrained" in chart) for chart in fronts] == [
        (False, True),
        (True, False),
    ]


def test_hardware_and_baselines_stand_side_by_side_and_names_stay_text(tmp_path):
    names = ["<script>alert(1)", "=1+1 $x_$ [red]"]
    write_images(
        tmp_path / "photos", colours=dict(zip(names, [(50, 50, 50), (200, 50, 50)], strict=True))
    )
    data = ["data=folder", "data.root=photos"]
    run("search", "runs/<i> $a^$", *TINY, *data, "-m", "hardware=mobile,flops")
    run(
        "retrain",
        "baseline",
        "arch=mobilenet_v2",
        "width=0.1",
        *data,
        "epochs=1",
        "hardware=mobile",
    )
    run("report", "report", "run=runs", "compare=baseline")
    page = Page(tmp_path / "report" / "report.html")
    assert not {"script", "i", "link"} & page.tags
    for text in (*names, "<i> $a^$", "mobilenet_v2 x0.1 (baseline)", "Google Pixel 1", "flops"):
        assert text in page.text
    assert any("<i> $a^$" in chart and "Estimated latency" in chart for chart in page.charts)


@pytest.mark.parametrize("sweep", [[], ["-m"]])
def test_runs_that_moved_together_stay_linked(sweep, tmp_path):
    run("search", "runs/s", *TINY, "algorithm=random", "hardware=none")
    run("retrain", "runs/r", "arch=runs/s", "epochs=1", *sweep)
    moved = (tmp_path / "runs").rename(tmp_path / "moved")
    assert read_records([moved / "r"])[0].search.folder == moved / "s"


def test_the_front_keeps_only_undominated_points():
    assert pareto_front([(3, 80), (1, 70), (2, 65), (1, 60), (4, 80), (5, 90)]) == [
        (1, 70),
        (3, 80),
        (5, 90),
    ]

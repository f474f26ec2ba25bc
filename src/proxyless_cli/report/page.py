"""The self-contained HTML page."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

import jinja2
import matplotlib

from proxyless_cli.ops.mobile import MBConv, without_residual
from proxyless_cli.report import charts
from proxyless_cli.report.records import Record
from proxyless_cli.report.summary import HEADINGS, summary_rows

_LARGEST_MATRIX = 30
_COMMONEST_MISTAKES = 30


def _drawn_layers(record: Record) -> Iterator[dict[str, Any]]:
    architecture = record.architecture
    assert architecture is not None
    costs = record.result["block_ms"] or [block.macs for block in architecture.blocks]
    total, remaining = sum(costs), iter(costs)
    for op, shape in architecture.placed:
        blocks = list(op.blocks(shape))
        body = without_residual(op)
        mbconv = body if isinstance(body, MBConv) else None
        yield {
            "label": op.label(shape),
            "inner": " ".join(inner.label(at) for inner, at in blocks[1:]),
            "output": str(op.output_shape(shape)),
            "share": sum(islice(remaining, len(blocks))) / total,
            "kernel": mbconv and mbconv.kernel,
            "expansion": mbconv and (mbconv.middle or shape.channels) / shape.channels,
        }


def _class_results(record: Record) -> dict[str, Any] | None:
    if not record.result.get("confusion"):
        return None
    names = record.result["classes"]
    counts = Counter({(true, guess): images for true, guess, images in record.result["confusion"]})
    totals: Counter[int] = Counter()
    for (true, _), images in counts.items():
        totals[true] += images
    accuracies = [(counts[label, label] / n, names[label], n) for label, n in totals.items()]
    mistakes = ((names[t], names[g], n) for (t, g), n in counts.most_common() if t != g)
    return {
        "names": names,
        "counts": counts,
        "totals": totals,
        "accuracies": sorted(accuracies),
        "as_matrix": len(names) <= _LARGEST_MATRIX,
        "mistakes": list(islice(mistakes, _COMMONEST_MISTAKES)),
    }


def render_page(records: list[Record]) -> str:
    loader = jinja2.PackageLoader("proxyless_cli.report", ".")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined
    )
    networks = [record for record in records if record.architecture]
    retrained = {record.search.folder for record in records if record.search}
    with matplotlib.rc_context(charts.STYLE):
        return environment.get_template("page.html.jinja").render(
            headings=HEADINGS,
            rows=summary_rows(records),
            trade_offs=list(charts.trade_offs(records)),
            latency_checks=list(charts.predicted_against_measured(records)),
            networks=[(r, list(_drawn_layers(r))) for r in networks if r.folder not in retrained],
            details=[
                (r, [*charts.training_curves(r), *charts.path_probabilities(r)], _class_results(r))
                for r in networks
            ],
        )

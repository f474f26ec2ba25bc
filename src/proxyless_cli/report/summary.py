"""The table of runs, which the terminal and the page both show."""

from proxyless_cli.report.records import Record

HEADINGS = (
    "Run",
    "Network",
    "Weights",
    "Validation %",
    "Test %",
    "Measured ms",
    "Estimated ms",
    "Parameters",
    "MMACs",
    "Hardware",
)


def _number(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def summary_rows(records: list[Record]) -> list[list[str]]:
    return [
        [
            record.name,
            record.origin + (" (baseline)" if record.is_baseline else ""),
            "-" if record.result["val_top1"] is None else record.weights,
            *(_number(record.result.get(key), ".2f") for key in ("val_top1", "top1")),
            *(_number(record.result[key], ".3f") for key in ("measured_ms", "predicted_ms")),
            _number(record.result["params"], ","),
            _number(record.result["macs"] / 1e6, ",.1f"),
            record.result["hardware"],
        ]
        for record in records
        if record.command != "profile"
    ]

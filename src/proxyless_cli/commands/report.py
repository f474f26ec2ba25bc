"""proxyless report"""

from pathlib import Path

from proxyless_cli.commands.run import Run, shown
from proxyless_cli.errors import UserError
from proxyless_cli.report.page import render_page
from proxyless_cli.report.records import read_records
from proxyless_cli.report.summary import HEADINGS, summary_rows
from proxyless_cli.run_files import REPORT
from proxyless_cli.storage import write_text
from proxyless_cli.terminal import summarize, tabulate


def execute(run: Run) -> None:
    settings = run.settings
    if settings.run is None:
        raise UserError("`proxyless report` needs run=: a run, a sweep, or a folder of them.")
    records = read_records([Path(root) for root in (settings.run, settings.compare) if root])
    write_text(run.folder / REPORT, render_page(records))
    rows = summary_rows(records)
    for hardware in dict.fromkeys(row[-1] for row in rows):
        tabulate(
            f"Hardware: {hardware}", HEADINGS[:-1], (r[:-1] for r in rows if r[-1] == hardware)
        )
    run.finish({"runs": [str(record.folder) for record in records]})
    summarize("Report finished", {"Page": shown(run.folder / REPORT)})

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

from eigenstream.cli.messages import note, print_json, printable, with_flags
from eigenstream.cli.options import takes, text
from eigenstream.cli.streaming import MonitorSettings, at_the_terminal
from eigenstream.options import Help
from eigenstream.runtime.options import MonitorOptions

_ONLY_FOR_RUNS = (
    "baseline publish notify notify_after metrics output model checkpoint_every resume engine "
    "scheduler client_id ca_file cert_file key_file rebirth"
)


@dataclass(frozen=True, kw_only=True)
class CheckRequest(MonitorSettings):
    sources: Annotated[
        Sequence[str], Help("HISTORY...", "The files that would be `baseline`.", is_argument=True)
    ]
    options: MonitorOptions
    false_alarms: Annotated[
        str | None,
        text("BUDGET", "Find the --threshold for 2/day, say, or 1/5000 samples. [default: 1/week]"),
    ] = None


@takes(CheckRequest, is_run=True, without=_ONLY_FOR_RUNS.split())
def check(request: CheckRequest) -> None:
    """Tell, before going live, what a monitor would flag, and how many false events to expect.

    It takes the options of monitor, and watches each fifth of the history with a monitor that
    learnt from the rest. For example:

    eigenstream check may.csv --by inverter --inputs sun --false-alarms 1/week
    """
    from eigenstream.report.check import lines, page
    from eigenstream.runtime.jobs import checking

    options = replace(request.options, parameters=request.parameters)
    with at_the_terminal(request, options, lambda outcome, is_live: None) as hooks:
        findings = checking.check(options, request.false_alarms, hooks)
    for remark in findings.remarks:
        note(remark)
    if request.json:
        print_json(findings.summary)
    else:
        print(printable("\n".join(lines(findings.summary, with_flags))))
    if request.report:
        from eigenstream.report.run import write_report

        write_report(
            request.report, f"Check of {findings.summary['name']}", page(findings, with_flags)
        )
        note(f"Wrote {request.report}.")

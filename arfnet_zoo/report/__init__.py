"""One self-contained HTML page that shows what an adaptation did."""

from arfnet_zoo.report.advice import Advice, Subject, advise
from arfnet_zoo.report.page import check_report_path, write_report

__all__ = ["Advice", "Subject", "advise", "check_report_path", "write_report"]

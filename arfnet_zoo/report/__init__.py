"""One self-contained HTML page that shows what an adaptation did."""

from arfnet_zoo.report.page import check_report_path, write_report

__all__ = ["check_report_path", "write_report"]

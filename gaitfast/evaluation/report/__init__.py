"""An evaluation as files: one self-contained HTML page, and CSV."""

from gaitfast.evaluation.report.csv_files import check_csv, write_csv
from gaitfast.evaluation.report.page import check_report, write_report

__all__ = ["check_csv", "check_report", "write_csv", "write_report"]

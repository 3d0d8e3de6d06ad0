"""An evaluation or a comparison as files: one self-contained HTML page, and CSV."""

from gaitfast.evaluation.report.csv_files import check_csv, check_submission, write_csv, write_submission
from gaitfast.evaluation.report.page import check_report, write_report

__all__ = ["check_csv", "check_report", "check_submission", "write_csv", "write_report", "write_submission"]

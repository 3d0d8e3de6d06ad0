"""Protocols, recognition with a trained run, its accuracy, and reports of it."""

from gaitfast.evaluation.evaluating import evaluate
from gaitfast.evaluation.matching import best_matches
from gaitfast.evaluation.report import write_csv, write_report
from gaitfast.evaluation.results import Evaluation
from gaitfast.protocols.protocol import Protocol, load_protocol
from gaitfast.runs import load_recogniser

__all__ = [
    "Evaluation",
    "Protocol",
    "best_matches",
    "evaluate",
    "load_protocol",
    "load_recogniser",
    "write_csv",
    "write_report",
]

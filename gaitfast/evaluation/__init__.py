"""Protocols, recognition with a trained run, its accuracy, and reports of it."""

from gaitfast.evaluation.comparing import Comparison, compare
from gaitfast.evaluation.describing import embed
from gaitfast.evaluation.embeddings import Embeddings
from gaitfast.evaluation.evaluating import evaluate
from gaitfast.evaluation.matching import best_matches
from gaitfast.evaluation.report import write_csv, write_report, write_submission
from gaitfast.evaluation.results import Evaluation
from gaitfast.protocols.protocol import Protocol, load_protocol
from gaitfast.runs import load_recogniser

__all__ = [
    "Comparison",
    "Embeddings",
    "Evaluation",
    "Protocol",
    "best_matches",
    "compare",
    "embed",
    "evaluate",
    "load_protocol",
    "load_recogniser",
    "write_csv",
    "write_report",
    "write_submission",
]

"""Protocols, recognition with a trained run, and its accuracy."""

from gaitfast.evaluation.job import Evaluation, evaluate, load_recogniser
from gaitfast.evaluation.matching import best_matches
from gaitfast.evaluation.protocol import Protocol, load_protocol

__all__ = ["Evaluation", "Protocol", "best_matches", "evaluate", "load_protocol", "load_recogniser"]

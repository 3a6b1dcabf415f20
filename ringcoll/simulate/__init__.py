"""Predicts a schedule's time on a fabric, and bounds what any schedule could do."""

from ringcoll.simulate.bounds import lower_bound
from ringcoll.simulate.simulator import Prediction, Simulator, count_rounds, simulate

__all__ = ["Prediction", "Simulator", "count_rounds", "lower_bound", "simulate"]

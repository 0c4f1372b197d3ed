"""Deterministic and Bayesian neural networks for payloads and flows."""

from sklearn_advnids.neural._bayesian import HMCBayesianClassifier
from sklearn_advnids.neural._deterministic import NeuralClassifier

__all__ = ["HMCBayesianClassifier", "NeuralClassifier"]

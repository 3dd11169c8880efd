"""The public home of `Scores`, which a `Run` evaluates."""

from facetorch.metrics.scores import Scores as Scores

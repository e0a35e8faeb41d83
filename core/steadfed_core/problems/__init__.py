"""What is learnt: a task, such as classification, under a loss."""

from typing import assert_never

from steadfed_core.problems.base import Problem
from steadfed_core.problems.classification import Classification
from steadfed_core.problems.losses import Loss
from steadfed_core.problems.regression import Regression
from steadfed_core.settings.schema import Schema


def problem_of(schema: Schema, loss: Loss) -> Problem:
    match schema.task:
        case "classification":
            return Classification(schema, loss)
        case "regression":
            return Regression(schema, loss)
        case _:
            assert_never(schema.task)

"""What is learnt: a task, such as classification, under a loss."""

from typing import TYPE_CHECKING, assert_never

from steadfed_core.problems.base import Problem
from steadfed_core.problems.classification import Classification
from steadfed_core.problems.regression import Regression
from steadfed_core.settings.schema import Schema

if TYPE_CHECKING:
    from steadfed_core.settings.model import Model


def problem_of(schema: Schema, model: "Model") -> Problem:
    match schema.task:
        case "classification":
            return Classification(schema, model)
        case "regression":
            return Regression(schema, model)
        case _:
            assert_never(schema.task)

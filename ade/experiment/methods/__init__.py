"""The ways to train. All that the loops do differently for one of them is in that method's file."""

from collections.abc import Mapping

from ade.experiment.methods.grpo import GrpoMethod
from ade.experiment.methods.method import Method
from ade.experiment.methods.sft import SftMethod
from ade.records.recipe import MethodName
from ade.tasks.task import Task

METHODS: Mapping[MethodName, Method] = {"grpo": GrpoMethod(), "sft": SftMethod()}


def method_of(task: Task) -> Method:
    return METHODS[task.contract.method]

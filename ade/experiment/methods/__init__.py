"""The ways to train. All that the loops do differently for one of them is in that method's file."""

from collections.abc import Mapping

from ade.experiment.methods.grpo import GrpoMethod
from ade.experiment.methods.method import Method, OwnMethod
from ade.experiment.methods.script import ScriptMethod
from ade.experiment.methods.sft import SftMethod
from ade.tasks.task import Task

OWN_METHODS: Mapping[str, OwnMethod] = {"grpo": GrpoMethod(), "sft": SftMethod()}
METHODS: Mapping[str, Method] = {**OWN_METHODS, "script": ScriptMethod()}


def method_of(task: Task) -> Method:
    return METHODS[task.contract.method]

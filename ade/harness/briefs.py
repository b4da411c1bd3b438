"""The parts that several views share."""

from ade.harness.context import Context
from ade.records import events as ev
from ade.records.views import TaskBrief


def task_brief(context: Context) -> TaskBrief:
    config, task, started = context.config, context.task, context.history.started
    megabytes = context.store.need(ev.ModelMeasured, ev.RUN).checkpoint_bytes / 1e6
    kept = "best" if config.evaluation.pick_samples else "last"
    return TaskBrief(
        name=task.name,
        description=task.description,
        order=started.order,
        contract=task.contract.guide(config),
        recipe=f"{context.method.recipe(config)} The {kept} checkpoint is scored on {started.in_loop.count} problems x "
        f"{config.evaluation.in_loop_samples} samples, at temperature {config.evaluation.temperature:g} and top-p "
        f"{config.evaluation.top_p:g}. None of this can be changed. The weights take {megabytes:,.1f} MB.",
    )

"""Ways for the real engine to go wrong, to pass to a quick Run as `around`."""

from ade.records.jobs import EvalJob, GrpoJob


def wrecked(job):
    """The same training at a learning rate that ruins the model."""
    return job.model_copy(update={"recipe": job.recipe.model_copy(update={"learning_rate": 0.1})})


def is_baseline_training(job):
    return isinstance(job, GrpoJob) and job.reward_source is None and job.selection is not None


def is_trial_training(job):
    return isinstance(job, GrpoJob) and job.reward_source is not None


def hotter(job, temperature):
    """The same evaluation, sampled with so much noise that the model scores less than it deserves."""
    noisy = job.evaluation.decoding.model_copy(update={"temperature": temperature})
    return job.model_copy(update={"evaluation": job.evaluation.model_copy(update={"decoding": noisy})})


def unlucky_baseline():
    """A sound baseline with a very poor in-loop score, so that the first Trial takes the lead without deserving it.

    The untrained model, which is scored first, has the same luck, or the baseline would seem to have collapsed.
    """
    struck = []

    def around(job, run):
        if isinstance(job, EvalJob) and len(struck) < 2:
            struck.append(job)
            job = hotter(job, 10.0)
        return run(job)

    return around


def wrecking(is_victim):
    """The untrained model scores nothing either, so that only the two arms are compared."""

    def around(job, run):
        is_untrained = isinstance(job, EvalJob) and "checkpoints" not in job.model
        return run(hotter(job, 10.0) if is_untrained else wrecked(job) if is_victim(job) else job)

    return around

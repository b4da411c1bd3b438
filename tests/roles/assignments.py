"""Views built by hand, as a Run of any length would show them, and a harness's side of an assignment."""

from contextlib import closing, nullcontext

from ade.memory.contents import Evidence, store_table
from ade.memory.files import Files
from ade.records import deliveries as d
from ade.records import views as v
from ade.records.evidence import Table
from ade.records.llm import Exchange
from ade.records.memory import KeptLesson, PlanMemory, RunMemory, TrialMemory
from ade.records.problems import Problem, Score
from ade.records.research import actions as a
from ade.records.research import views as o
from ade.records.verdicts import Comparison, Interval, Outcome, Realization, RealizationCheck, ValidityRow
from ade.roles.agent import Assignment
from ade.roles.prompting.prompts import Prompts, prompt_sources

PROSE = "Responses that skip a step are wrong more often, by +2.1 [-0.4, +4.6] points on the longer problems. "
ORDER = ("average", "pass")
TASK = v.TaskBrief(name="sums", description="Add well.", order=ORDER, contract="Define `reward`.", recipe="GRPO.")
CRITERIA = (
    d.Criterion(id="slip", question="Is a step false?", labels=("yes", "no")),
    d.Criterion(id="style", question="How is it written?", labels=("terse", "wordy")),
)
FINDINGS = {"findings": [{"claim": "It slips.", "citations": [{"record": "L1-P1-T1/responses/0"}]}]}
PROMPTS = Prompts(prompt_sources(None), memory_tokens=2000)


class Meter:
    """Replays the turns that it is given, as after a resume."""

    def __init__(self, finished=()):
        self.finished = list(finished)
        self.requests = []

    def exchange(self, model, request, send):
        if len(self.requests) == len(self.finished):
            self.finished.append(Exchange(request=request, reply=send()))
        self.requests.append(request)
        return self.finished[len(self.requests) - 1]

    def allowance(self):
        return nullcontext()

    def bill(self, model, usage, usd):
        pass

    def left(self):
        return "$4.20 left."


def deliveries(agent, assignment, *rejections):
    """The content of each delivery, when all but the last are sent back with these faults."""
    with closing(agent.work(assignment)) as work:
        return [next(work).content, *(work.send(faults).content for faults in rejections)]


class Research:
    """A Run with `plans` finished Plans, in which agents and the model in training write `text` everywhere."""

    def __init__(self, folder, plans=1, text=PROSE):
        self.files, self.text = Files(folder), text
        self.trials = [f"L1-P{number}-T1" for number in range(1, plans + 1)]
        responses = {
            str(n): {"response": f"{n} + 1 = {n + 1}. {text}", "level": n % 3, "tokens": n, "correct": n % 4 == 0}
            for n in range(200)
        }
        groups = {str(n): {"rollouts": [{"response": text, "reward": n + k} for k in range(4)]} for n in range(30)}
        tables = [
            Table("overview", "The score.", {"score": {"average": 25.0}}),
            Table("responses", "Every response.", responses, review_share=1.0),
            Table("groups", "Every group.", groups, review_share=0.25),
        ]
        stored = [store_table(self.files, "baseline", table) for table in tables]
        self.tables = {
            trial: tuple(table.model_copy(update={"trial": trial}) for table in stored)
            for trial in ["baseline", *self.trials]
        }
        self.plan = d.Plan(
            title=text[:110],
            hypothesis=text * 2,
            mechanism=text * 3,
            intervention=text * 6,
            expected_observations=(text, text),
            rejection_conditions=(text,),
            controls=(text,),
            motivation=(),
            rivals=(text,),
            expectations={"average": "improve", "pass": "no_regression"},
            relation="new",
        )
        self.strategy = d.Strategy(source=f"# {text}\n" * 15, inherits=text, changes=text * 2)
        finding = d.Finding(claim=text * 2, citations=({"record": "baseline/responses/0"},))
        self.analysis = d.Analysis(findings=(finding,) * 6, limits=(text,))
        item = d.AuditItem(trial="L1-P1-T1", text=text * 2)
        self.audit = d.Audit(summary=text * 3, supported=(item, item), uncertain=(item,), next_steps=(text,))

    def assignment(self, kind, meter=None, **changes):
        view, shape = getattr(self, kind)()
        view = view.model_copy(update=changes)
        return Assignment(view, Evidence(view.tables, self.files), shape, meter or Meter())

    def outcome(self, trial):
        number = self.trials.index(trial)
        gain = 9.0 if number == 1 else number * 7 % 5 + 1 / 3
        interval = Interval(value=gain, low=gain - 2, high=gain + 2, covers="seeds_and_sampling")
        comparison = Comparison(against="baseline", average=interval, pass_=interval)
        return Outcome(
            trial=trial,
            status="scored",
            score=Score(average=30 + gain, pass_=60.0),
            realization=RealizationCheck(verdict="verified", reason="As scheduled."),
            validity=(ValidityRow(name="KL", light="amber", reading="0.2", likely_cause=None),),
            against_comparator=comparison,
            against_target=comparison,
            against_baseline=comparison,
        )

    def update(self):
        lesson = d.Lesson(kind="open", text=self.text * 2, trials=(self.trials[-1],))
        summary = d.PlanSummary(hypothesis="inconclusive", reasoning=self.text * 4, lessons=(lesson,))
        return TrialMemory(outcome=self.outcome(self.trials[-1]), portfolio="not_new_best", summary=summary)

    def _standing(self):
        lessons = [
            KeptLesson(id=f"M{version}.{n}", kind=kind, text=self.text * 2, trials=(trial,))
            for version, trial in enumerate(self.trials, start=1)
            for n, kind in enumerate(("dead_end" if version % 5 == 1 else "open", "observation"), start=1)
        ]
        catalog = [
            v.PlanEntry(id=trial.removesuffix("-T1"), plan=self.plan, finished=True, trials=(self._entry(trial),))
            for trial in self.trials
        ]
        ranking = [v.Ranked(trial=trial, score=self.outcome(trial).score) for trial in self.trials]
        ranking.append(v.Ranked(trial="baseline", score=Score(average=30.0, pass_=60.0)))
        return {
            "memory": RunMemory(version=len(self.trials), overview=self.text * 4, lessons=lessons),
            "catalog": (*catalog, v.PlanEntry(id="L2-P1", plan=self.plan, finished=False, trials=())),
            "ranking": sorted(ranking, key=lambda entry: -entry.score.average),
        }

    def _entry(self, trial):
        outcome = self.outcome(trial)
        return v.TrialEntry(strategy=self.strategy, outcome=outcome, hypothesis="inconclusive", portfolio="new_best")

    def _all_tables(self):
        return tuple(table for tables in self.tables.values() for table in tables)

    def coordinator(self):
        return v.CoordinatorView(
            subject=f"L1-P{len(self.trials) + 1}",
            tables=self._all_tables(),
            task=TASK,
            seed=len(self.trials),
            analyses=dict.fromkeys(self.tables, self.analysis),
            audits=[v.AuditEntry(id=trial, scope=(trial,), audit=self.audit) for trial in self.trials[1::4]],
            plans_left=60 - len(self.trials),
            trials_per_plan=1,
            may_request_audit=True,
            moves=(),
            **self._standing(),
        ), d.Proposal

    def builder(self):
        return v.BuilderView(
            subject=self.trials[-1],
            task=TASK,
            plan=self.plan,
            memory=PlanMemory(plan="L1-P1", trials=(self.update(),)),
            sources=(v.SourceStrategy(trial="baseline", source=self.strategy.source),),
            examples=(Problem(id="p1", text=self.text, answer="2"),),
            statistics={"subjects": {self.text: 3}},
        ), d.Strategy

    def revision(self):
        realization = Realization(report=self.text, fingerprint="f")
        built = dict(self.builder()[0])
        return v.RevisionView(**built, draft=self.strategy, realization=realization, revisions_left=2), d.Revision

    def _blind(self):
        trial = self.trials[-1]
        return {"subject": trial, "tables": self.tables[trial], "task": TASK, "strategy": self.strategy.source}

    def design(self):
        coverage = (v.Coverage(table="responses", at_least=32, at_most=64),)
        return v.DesignView(**self._blind(), coverage=coverage), d.ReviewDesign

    def findings(self):
        criterion = d.Criterion(id="slip", question=self.text, labels=("yes", "no"))
        design = d.ReviewDesign(question=self.text, reviews=({"table": "responses", "criteria": (criterion,)},))
        return v.FindingsView(**self._blind(), design=design), d.Analysis

    def labelling(self):
        records = {f"{self.trials[-1]}/responses/{n}": {"response": self.text} for n in range(2)}
        return v.LabellingView(subject=self.trials[-1], criteria=CRITERIA, records=records), d.Labels

    def reviewer(self):
        scope = [
            v.Dossier(
                trial=trial, plan=self.plan, strategy=self.strategy, outcome=self.outcome(trial), analysis=self.analysis
            )
            for trial in self.trials
        ]
        tables = self._all_tables()
        return v.ReviewerView(subject="run", tables=tables, task=TASK, question=self.text, scope=scope), d.Audit

    def plan_summarizer(self):
        return v.PlanSummaryView(
            smallest_gain=2,
            subject=self.trials[-1],
            order=ORDER,
            plan=self.plan,
            memory=PlanMemory(plan="L1-P1", trials=(self.update(),)),
            strategy=self.strategy,
            outcome=self.outcome(self.trials[-1]),
            analysis=self.analysis,
            audit=self.audit,
        ), d.PlanSummary

    def run_summarizer(self):
        view = v.RunSummaryView(subject=self.trials[-1], order=ORDER, update=self.update(), **self._standing())
        return view, d.RunSummary

    def _order(self):
        return a.AddWorker(purpose="branch", brief=self.text, samples=64)

    def _open(self):
        """As many Workers, experiments and reviews as the Run has Plans."""
        score, numbers = Score(average=30.0, pass_=60.0), range(1, len(self.trials) + 1)
        gain = Interval(value=1, low=-1, high=3, covers="sampling_only")
        cited = {"text": self.text, "citations": [{"record": "E1/responses/0"}]}
        report = a.SubmitReport(
            answer=self.text,
            findings=[cited],
            violations=[cited | {"experiment": "E1", "category": 2}],
            recommendations=[{"text": self.text, "start": "base"}],
        )
        budget = {"samples": 640, "experiments": 9, "workers": 9, "reviews": 9}
        charter = o.Charter(
            rollout_temperature=1,
            order=("average", "pass"),
            **{"goal": "Add well.", "model": "m", "evaluator": "Sums.", "reward_guide": "Define `reward`.", **budget},
            **{"base": score, "methods": ("sft", "grpo"), "teachers": (), "discovery": (), "moves": {}},
            **{"sft": {}, "grpo": {}, "parallel": 2, "written_rows": 8},
        )
        entry = {"name": self.text, "origin": "script", "rows": 1, "with_answer": 1, "with_response": 1, "correct": 1}
        ran = {"method": "sft", "starts": ("base",), "samples": 8, "status": "accepted", "repeats": None}
        return {
            "task": charter,
            "seed": 0,
            "pool": [o.EntryBrief(id=f"D{n}", **entry) for n in numbers],
            "experiments": [
                o.ExperimentBrief(id=f"E{n}", worker=f"W{n}", score=score, against_start=gain, **ran) for n in numbers
            ],
            "workers": [
                o.WorkerBrief(id=f"W{n}", order=self._order(), state="finished", experiments=(), summary=self.text)
                for n in numbers
            ],
            "reports": [
                o.ReportBrief(id=f"R{n}", question=self.text, scope=("W1",), report=report, failure=None)
                for n in numbers
            ],
            "left": a.Left(**budget, your_samples=64, usd=None, seconds=None),
        }

    def main_agent(self):
        prediction = a.RecordPrediction(text=self.text, low=30, high=40)
        return o.MainView(
            subject="main-2",
            cause="W1 has finished.",
            guidance=(),
            **dict.fromkeys(("remembered", "claims", "candidates"), (self.text,)),
            predictions=[o.PredictionBrief(id="P1", prediction=prediction, worker="W1", held=None, score=None)],
            **self._open(),
        ), a.Rest

    def worker(self):
        own = {"order": self._order(), "inherited": (self.text,), "files": (self.text,)}
        return o.WorkerView(subject="W9", **own, **self._open()), a.FinalizeWorker

    def open_reviewer(self):
        own = {"tables": self._all_tables(), "question": self.text, "claims": (self.text,)}
        return o.OpenReviewerView(subject="R9", **own, **self._open()), a.SubmitReport

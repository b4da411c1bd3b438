"""HumanEval+, Codeforces, CodeElo and LiveCodeBench's release 5, as problems with ADE's tests."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime

from pydantic import Json, TypeAdapter

from ade.data.corpora.sources import Layout, Place, Reader, Source
from ade.data.readers.code_layouts import arguments_by_line, call_tests, to_complete, unpacked
from ade.records.problems import Problem
from ade.scoring.graders.code_tests import CodeTests, FunctionTests, ProgramCase, ProgramTests, syntax_fault

HUMANEVAL_PLUS = Source("humaneval-plus", "hf:evalplus/humanevalplus", ("test.jsonl",))
CODEFORCES = Source("codeforces", "hf:open-r1/codeforces:test")
CODEELO = Source("codeelo", "hf:Qwen/CodeElo:test")

ASK_FOR_A_PROGRAM = "Write a Python program that reads standard input and prints the answer, in one fenced block."
# As published, the test of HumanEval/32 unpacks a float, which fails every solution.
ROOT_CHECK = ("_poly(*candidate(*inp), inp)", "abs(_poly(*inp, candidate(*inp)))")


class Case(Layout):
    input: str
    output: str


class _HumanEval(Layout):
    task_id: str
    prompt: str
    test: str
    entry_point: str


class _Codeforces(Layout):
    id: str
    description: str | None
    input_format: str | None
    output_format: str | None
    interaction_format: str | None = None
    note: str | None = None
    examples: list[Case] | None
    official_tests: list[Case] | None = None
    generated_checker: str | None = None
    input_mode: str | None = None


class _CodeElo(Layout):
    problem_id: str
    description: str
    input: str | None
    output: str | None
    interaction: str | None = None
    note: str | None = None
    examples: list[tuple[str, str]]


def humaneval_plus(reader: Reader) -> tuple[Problem, ...]:
    problems = []
    for place, row in reader.rows(HUMANEVAL_PLUS, _HumanEval):
        if fault := syntax_fault(row.test):
            raise place.error(f"the test is not valid Python: {fault}. Download the file again.", "test")
        if ROOT_CHECK[0] in row.test:
            reader.notes.add(f"Mended the test of {row.task_id}, which no solution can pass as published")
        tests = FunctionTests(prompt=row.prompt, test=row.test.replace(*ROOT_CHECK), entry_point=row.entry_point)
        problems.append(Problem(id=row.task_id, text=to_complete(row.prompt), answer=tests.model_dump_json()))
    return tuple(problems)


def codeforces(reader: Reader, test_bytes: int) -> tuple[Problem, ...]:
    problems = []
    for place, row in reader.rows(CODEFORCES, _Codeforces):
        examples = row.examples or []
        cases = [*examples, *(row.official_tests or [])]
        if row.interaction_format or row.input_mode not in (None, "stdio"):
            reader.notes.add("Left out Codeforces problems that are interactive or use files", row.id)
        elif row.generated_checker:
            reader.notes.add("Left out Codeforces problems that need a checker of their own", row.id)
        elif not (row.description and cases):
            reader.notes.add("Left out Codeforces problems with no statement or no test", row.id)
        else:
            formats = {"Input": row.input_format, "Output": row.output_format}
            text = _statement(row.description, formats, examples, row.note)
            tests = program_tests(within(cases, test_bytes, reader, CODEFORCES, place))
            problems.append(Problem(id=row.id, text=text, answer=tests.model_dump_json()))
    return tuple(problems)


def codeelo(reader: Reader) -> tuple[Problem, ...]:
    problems = []
    for _, row in reader.rows(CODEELO, _CodeElo):
        examples = [Case(input=stdin, output=stdout) for stdin, stdout in row.examples]
        if row.interaction or not examples:
            reader.notes.add("Left out CodeElo problems that are interactive or have no example", row.problem_id)
            continue
        text = _statement(row.description, {"Input": row.input, "Output": row.output}, examples, row.note)
        problems.append(Problem(id=row.problem_id, text=text, answer=program_tests(examples).model_dump_json()))
    reader.notes.add("CodeElo publishes no hidden tests, so a response is tested on the statement's examples alone")
    return tuple(problems)


def within(cases: Sequence[Case], test_bytes: int, reader: Reader, source: Source, place: Place) -> list[Case]:
    """The different tests, smallest first, as many as fit and at least one. Every job carries them all."""
    distinct = {(_unix(case.input), _unix(case.output)): None for case in cases}
    kept: list[Case] = []
    for stdin, stdout in sorted(distinct, key=lambda pair: len(pair[0]) + len(pair[1])):
        test_bytes -= len(stdin) + len(stdout)
        if kept and test_bytes < 0:
            reader.notes.add(f"Left out the largest tests of some {source.name} problems; see --tests-mb", place.row)
            break
        kept.append(Case(input=stdin, output=stdout))
    return kept


def program_tests(cases: Iterable[Case]) -> ProgramTests:
    return ProgramTests(
        exchanges=tuple(ProgramCase(stdin=_unix(each.input), stdout=_unix(each.output)) for each in cases)
    )


def _statement(description: str, formats: Mapping[str, str | None], examples: Sequence[Case], note: str | None) -> str:
    parts = [description.strip(), *(f"{title}\n{text.strip()}" for title, text in formats.items() if text)]
    for each in examples:
        parts += [f"Example input\n{each.input.rstrip()}", f"Example output\n{each.output.rstrip()}"]
    return _unix("\n\n".join([*parts, *([f"Note\n{note.strip()}"] if note else []), ASK_FOR_A_PROGRAM]))


def _unix(text: str) -> str:
    return text.replace("\r\n", "\n")


LIVECODEBENCH = Source(
    "livecodebench",
    "hf:livecodebench/code_generation_lite",
    ("test.jsonl", "test2.jsonl", "test3.jsonl", "test4.jsonl", "test5.jsonl"),
)
EARLY, LATE = "livecodebench-early", "livecodebench-late"
LAST_EARLY_DAY = date(2024, 3, 30)
CASES = TypeAdapter(list[Case])


class _Metadata(Layout):
    func_name: str | None = None


class _Row(Layout):
    question_id: str
    question_content: str
    platform: str
    contest_date: datetime
    starter_code: str
    public_test_cases: Json[list[Case]]
    private_test_cases: str
    metadata: Json[_Metadata]


def livecodebench(reader: Reader, test_bytes: int) -> dict[str, tuple[Problem, ...]]:
    sets: dict[str, list[Problem]] = {EARLY: [], LATE: []}
    for place, row in reader.rows(LIVECODEBENCH, _Row):
        cases = [*row.public_test_cases, *_private_cases(place, row.private_test_cases)]
        if not cases:
            raise place.error("the problem has no test. Download the file again.")
        cases, method = within(cases, test_bytes, reader, LIVECODEBENCH, place), row.metadata.func_name
        tests: CodeTests = _method_tests(place, method, cases) if method else program_tests(cases)
        problem = Problem(
            id=f"{row.platform}-{row.question_id}",
            text=f"{row.question_content.strip()}\n\n{to_complete(row.starter_code) if method else ASK_FOR_A_PROGRAM}",
            answer=tests.model_dump_json(),
            subject=row.platform,
        )
        sets[EARLY if row.contest_date.date() <= LAST_EARLY_DAY else LATE].append(problem)
    return {name: tuple(problems) for name, problems in sets.items()}


def _private_cases(place: Place, stored: str) -> list[Case]:
    try:
        return CASES.validate_json(unpacked(stored))
    except ValueError as error:
        message = "expected a list of tests as JSON, or as one pickled and compressed text. Download the file again."
        raise place.error(message, "private_test_cases") from error


def _method_tests(place: Place, method: str, cases: Sequence[Case]) -> FunctionTests:
    try:
        return call_tests(method, [arguments_by_line(each.input, each.output) for each in cases])
    except (ValueError, RecursionError) as error:
        raise place.error("a test's function, arguments or result cannot be read. Download the file again.") from error

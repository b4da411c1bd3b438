import pytest

from ade.errors import InputError
from ade.orchestrator.configuration import Layer, configure
from ade.records.problems import ProblemSets
from ade.tasks.problem_files import problem_sets
from ade.tasks.registry import find_task
from ade.tasks.task import Profile
from tests.support import runs


@pytest.fixture
def problems():
    return runs.problem_sets().train[:100]


@pytest.fixture
def file(tmp_path):
    def write(name, problems):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        return runs.write_problems(tmp_path / name, problems)

    return write


def read(seed=0, **data):
    config, notes = configure(find_task(runs.TASK), [Layer("the test", {"seed": seed, "data": data})]), []
    return problem_sets(config, Profile({}, runs.problem_sets), notes), " ".join(notes)


def texts(sets):
    return [[problem.text for problem in each] for each in (sets.train, sets.in_loop, *sets.held_out.values())]


def test_a_training_file_alone_is_split_by_seed_and_says_so(file, problems):
    train = file("mine.jsonl", problems)
    sets, notes = read(train=train)
    assert [len(each) for each in texts(sets)] == [80, 10, 10]
    assert {text for each in texts(sets) for text in each} == {problem.text for problem in problems}
    assert "Split mine.jsonl by seed 0" in notes
    assert read(train=train)[0] == sets != read(seed=1, train=train)[0]


def test_copies_of_a_question_stay_on_one_side_of_a_split(file, problems):
    copies = [each.model_copy(update={"id": f"copy-{each.id}", "text": each.text.upper()}) for each in problems]
    train, in_loop, held_out = (
        {text.lower() for text in each} for each in texts(read(train=file("mine.jsonl", [*problems, *copies]))[0])
    )
    assert len(train) + len(in_loop) + len(held_out) == len(train | in_loop | held_out) == 100


def test_only_the_missing_set_is_split_off(file, problems):
    sets, _ = read(train=file("mine.jsonl", problems[:90]), test=[file("exam.jsonl", problems[90:])], split_limit=4)
    assert [len(each) for each in texts(sets)] == [86, 4, 10]
    assert list(sets.held_out) == ["exam"]


def test_a_file_too_small_to_split_is_refused(file, problems):
    with pytest.raises(InputError, match=r"mine.jsonl has 19 different problems.*at least 20"):
        read(train=file("mine.jsonl", problems[:19]))


@pytest.mark.parametrize(("ours", "theirs"), [("train", "val"), ("train", "test"), ("val", "test")])
def test_an_overlap_is_dropped_or_on_request_refused_by_file_and_line(file, problems, ours, theirs):
    rows = {"train": problems[:20], "val": problems[20:25], "test": problems[25:30]}
    rows[ours] = [*rows[ours], rows[theirs][1]]
    data = {name: file(f"{name}.jsonl", each) for name, each in rows.items()}
    data["test"] = [data["test"]]
    with pytest.raises(InputError, match=rf"{ours}.jsonl, line {len(rows[ours])} repeats .*{theirs}.jsonl, line 2"):
        read(**data, drop_overlap=False)
    sets, notes = read(**data)
    assert [len(each) for each in texts(sets)] == [20, 5, 5]
    assert "Dropped 1" in notes


def test_a_training_row_that_rewords_an_evaluation_problem_is_left_out_and_counted(file, problems):
    data = {"val": file("val.jsonl", problems[20:25]), "test": [file("test.jsonl", problems[25:30])]}
    assert "reword" not in read(train=file("train.jsonl", problems[:20]), **data)[1]
    reworded = problems[26].model_copy(update={"text": f"Try this one. {problems[26].text}"})
    sets, notes = read(train=file("train.jsonl", [*problems[:20], reworded]), **data)
    assert len(sets.train) == 20
    assert "Left out 1 of 21 training rows that reword" in notes and "train.jsonl, line 21 contains" in notes


def test_a_test_file_is_checked_against_the_profiles_own_training_set(file, problems):
    with pytest.raises(InputError, match="the profile's training set repeats"):
        read(test=[file("exam.jsonl", problems[:5])], drop_overlap=False)


def test_test_files_with_like_names_are_all_kept(file, problems):
    names = ["a/test.jsonl", "b/test.jsonl", "test-1.jsonl"]
    tests = [file(name, problems[at:30:3]) for at, name in enumerate(names)]
    assert len(read(train=file("mine.jsonl", problems[30:]), test=tests)[0].held_out) == 3


def test_a_mapped_column_holds_for_the_files_that_have_it(file, problems, tmp_path):
    train = tmp_path / "german.csv"
    train.write_text("Frage,answer\n" + "".join(f"Was ist {number} + 1?,{number + 1}\n" for number in range(30)))
    files = {"train": str(train), "test": [file("test.jsonl", problems)]}
    sets, notes = read(**files, columns={"text": "Frage"})
    assert (sets.train[0].text[:7], sets.held_out["test"][0].text) == ("Was ist", problems[0].text)
    assert "test.jsonl: It has no 'Frage'" in notes
    with pytest.raises(InputError, match="Did you mean 'Frage'"):
        read(**files, columns={"text": "Frag"})
    with pytest.raises(InputError, match=r"german\.csv has no column 'Ergebnis'"):
        read(**files, columns={"text": "Frage", "answer": "Ergebnis"})


def test_a_linked_file_keeps_its_own_name(file, problems, tmp_path):
    (tmp_path / "aime.jsonl").symlink_to(file("9f86d081", problems))
    assert list(read(test=[str(tmp_path / "aime.jsonl")], drop_overlap=True)[0].held_out) == ["aime"]


@pytest.mark.parametrize(
    ("train", "message"), [([0, 1, 2], "training set repeats .* in-loop set"), ([0, 0], "has the id .* twice")]
)
def test_a_tasks_own_problems_are_checked_too(problems, train, message):
    own = ProblemSets(tuple(problems[at] for at in train), problems[2:4], {"test": problems[4:6]})
    with pytest.raises(InputError, match=message):
        refusing = configure(find_task(runs.TASK), [Layer.of_assignment("data.drop_overlap=false")])
        problem_sets(refusing, Profile({}, lambda: own), [])

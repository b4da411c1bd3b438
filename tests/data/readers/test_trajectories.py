import tracemalloc

import pytest

from ade.data.readers.trajectories import read_trajectories
from ade.errors import InputError

THOUGHT = "<|begin_of_thought|>\n\nHm.\n\n<|end_of_thought|>\n\n<|begin_of_solution|>\n\n4\n\n<|end_of_solution|>"
TURNS = [("system", "Think."), ("user", "2+2?"), ("assistant", THOUGHT)]
MESSAGES = [{"role": role, "content": text} for role, text in TURNS]
USER, ASSISTANT = MESSAGES[1:]


def turns_of(path, **columns):
    return [(turn.role, turn.text) for turn in read_trajectories(path, columns).rows[0].turns]


@pytest.mark.parametrize(
    "record",
    [
        {"messages": MESSAGES},
        {"messages": [{"role": role, "content": [{"type": "text", "text": text}]} for role, text in TURNS]},
        {"system": "Think.", "conversations": [{"from": "human", "value": "2+2?"}, {"from": "gpt", "value": THOUGHT}]},
        {"system": "Think.", "conversations": [{"from": role, "value": text} for role, text in TURNS[1:]]},
        {"system": "Think.", "instruction": "2+2?", "input": "", "output": THOUGHT},
        {"System Prompt": "Think.", "Question": "2+2?", "Response": THOUGHT},
        {"prompt": MESSAGES[:2], "completion": [ASSISTANT]},
        {"messages": repr(MESSAGES)},
    ],
    ids=["openai", "parts", "sharegpt", "openthoughts", "alpaca", "plain", "completion", "pandas"],
)
@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.parquet"])
def test_every_layout_gives_the_same_turns(save, name, record):
    assert turns_of(save(name, [record])) == TURNS


def test_alpaca_history_comes_before_the_instruction(save):
    record = {"instruction": "And", "input": "3+3?", "output": "6", "history": [["2+2?", "4"]]}
    assert [text for _, text in turns_of(save("a.csv", [record]))] == ["2+2?", "4", "And\n\n3+3?", "6"]


def test_code_keeps_its_indentation(save):
    assert turns_of(save("a.csv", "question,response\ndef f():,    return 1\n"))[1] == ("assistant", "    return 1")


def test_mapped_columns_win_over_a_conversation(save):
    path = save("a.jsonl", [{"messages": MESSAGES, "q": "Why?", "a": "So."}])
    assert turns_of(path, prompt="q", response="a") == [("user", "Why?"), ("assistant", "So.")]


def test_responses_to_one_question_share_a_problem_id(save):
    path = save("a.csv", "question,response,domain,difficulty\nWhy?,a,math,7\nWHY?,b,math,\nHow?,c,code,hard\n")
    first, second, third = read_trajectories(path).rows
    assert first.problem_id == second.problem_id != third.problem_id
    assert (first.id, first.domain, first.difficulty, second.difficulty) == ("1", "math", "7", None)


def test_keys_of_a_turn_that_are_not_used_are_noted(save):
    data = read_trajectories(save("a.jsonl", [{"messages": [USER, {**ASSISTANT, "mood": 0}]}]))
    assert data.notes == ("Did not use the key 'mood' of turns (line 1).",)


@pytest.mark.parametrize(
    ("messages", "message"),
    [
        ([USER, {"role": "observation", "content": "x"}], r"messages\[1\].role': unknown role 'observation'"),
        ([USER, {"content": "x"}], r"messages\[1\]': the turn has no `role`"),
        ([USER, {"role": "assistant", "content": None}], r"messages\[1\]': the turn has no text"),
        ([USER, {**ASSISTANT, "tool_calls": [{"id": "1"}]}], r"messages\[1\].tool_calls': a call must be"),
        ([{"role": "user", "content": [{"type": "image_url"}]}], r"messages\[0\].content\[0\]': only text parts"),
        ([USER, USER, ASSISTANT], r"messages\[1\]': expected the assistant's turn"),
        ([USER, "4"], r"messages\[1\]': a turn must be an object"),
        ([USER], "messages': the conversation does not end with the assistant's turn"),
        (MESSAGES[:1], "messages': the conversation has no user turn"),
        ([], "messages': expected a list of turns"),
        ("hello", "messages': expected a list of turns"),
        ('[{"role": "user", "con', "messages': the conversation in this cell is not valid JSON"),
    ],
)
def test_an_unknown_role_or_a_wrong_shape_is_refused_by_file_line_and_field(save, messages, message):
    with pytest.raises(InputError, match=rf"a\.jsonl, line 2, field '{message}"):
        read_trajectories(save("a.jsonl", [{"messages": MESSAGES}, {"messages": messages}]))


def test_two_different_system_prompts_are_refused(save):
    with pytest.raises(InputError, match="line 1, field 'system': the conversation has another system turn"):
        read_trajectories(save("a.jsonl", [{"system": "Guess.", "messages": MESSAGES}]))


def test_ten_times_the_rows_take_at_most_twelve_times_the_memory(save):
    def peak(count):
        path = save("a.jsonl", [{"messages": MESSAGES}] * count)
        tracemalloc.start()
        try:
            assert len(read_trajectories(path).rows) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(3840) <= 12 * peak(384)

import os

import psutil
import pytest

from ade.data.testbed import MATH_MODEL
from ade.engine.engines import open_engine
from ade.errors import JobFailed
from ade.records.compute import Compute
from ade.records.problems import Problem
from ade.records.recipe import Prompting
from scripts import install_llama
from tests.engine.stand_ins import stand_in

BECOMES_LLAMA = """
import os, sys
given = dict(zip(sys.argv[3::2], sys.argv[4::2]))
words = ["--host", given["--host"], "--port", given["--port"], "--alias", given["--served-model-name"]]
words += "--ctx-size 1024 --parallel 2 --threads 1 --flash-attn off -ctk f32 -ctv f32 --offline".split()
os.execv(SERVER, [SERVER, "--model", WEIGHTS, *words])
"""


def engine_with(sampler="local", **vllm):
    return open_engine(Compute(device="cpu", threads=1, engine={"sampler": sampler, "vllm": vllm}))


def children():
    return {child.pid for child in psutil.Process().children(recursive=True) if "serve" in child.cmdline()}


@pytest.mark.parametrize(
    ("template", "decoding"),
    [
        ("{problem}", {}),
        ("{problem}", {"max_tokens": 5}),
        ("{problem}<think>", {"thinking_budget": 4, "max_tokens": 24}),
    ],
)
def test_greedy_responses_through_the_users_server_are_the_local_ones(
    engine, sampling, jobs, save_model, tmp_path, template, decoding
):
    model = save_model("llama") if "thinking_budget" in decoding else MATH_MODEL
    sampling.serves[:], sampling.requests[:] = [str(model)], []
    job = jobs.eval(model, problems=3, samples=1, temperature=0, **decoding)
    job = job.model_copy(update={"prompting": Prompting(template=template)})
    responses = engine_with(url=sampling.url).run(job, tmp_path, print).responses
    assert len(sampling.requests) >= 3
    assert responses == engine.run(job, tmp_path, print).responses
    assert all(("</think>" in each.text) == ("thinking_budget" in decoding) for each in responses)


def test_a_server_that_serves_another_model_is_refused_and_never_scores_this_one(sampling, jobs, tmp_path):
    sampling.serves[:], sampling.requests[:] = ["Qwen/Qwen2.5-0.5B"], []
    subject = engine_with(url=sampling.url)
    with pytest.raises(JobFailed, match=r"serves Qwen/Qwen2.5-0.5B, not .*math_model"):
        subject.run(jobs.measure(), tmp_path, print)
    assert subject.run(jobs.eval(problems=1), tmp_path, print).responses
    assert sampling.requests == []


def test_a_users_server_that_is_down_is_an_outage(engine, jobs, tmp_path):
    with pytest.raises(JobFailed, match="does not answer") as failure:
        engine_with(url="http://127.0.0.1:1/v1").run(jobs.eval(), tmp_path, print)
    assert failure.value.fault == "outage"


@pytest.mark.parametrize(
    ("source", "timeout", "fault", "message"),
    [
        ("exit('ValueError: No available memory for the cache blocks.')", 60, "out_of_memory", "gpu_memory from 0.9"),
        ("import time; time.sleep(600)", 0.5, "crash", "not ready in 0.5 s"),
        ("dies", 60, "crash", "(?s)exit code 7.*the engine core died"),
    ],
)
def test_a_server_that_fails_is_named_and_stopped(
    sampling, jobs, monkeypatch, tmp_path, source, timeout, fault, message
):
    if source == "dies":
        source = sampling.program.replace("asked = ", "print('the engine core died'); os._exit(7); asked = ")
    stand_in(monkeypatch, tmp_path / "own", "vllm", "vllm", source)
    with pytest.raises(JobFailed, match=message) as failure:
        engine_with("vllm", start_timeout_s=timeout).run(jobs.eval(problems=1), tmp_path, print)
    assert failure.value.fault == fault
    assert not children()


@pytest.mark.integration
def test_a_real_server_is_started_scores_a_model_as_the_local_sampler_does_and_is_stopped(
    engine, jobs, monkeypatch, tmp_path
):
    if not install_llama.WEIGHTS.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("run scripts/install_llama.py")
    paths = f"SERVER, WEIGHTS = {str(install_llama.SERVER)!r}, {str(install_llama.WEIGHTS)!r}"
    stand_in(monkeypatch, tmp_path / "own", "vllm", "vllm", paths + BECOMES_LLAMA)
    sums = [("2 + 2", "4"), ("3 + 4", "7"), ("10 - 1", "9"), ("847 * 963", "815661")]
    problems = [Problem(id=text, text=f"What is {text}?", answer=answer) for text, answer in sums]
    examples = [{"problem": "What is 1 + 1?", "solution": "The answer is 2."}]
    job = jobs.eval(install_llama.MODEL, samples=1, temperature=0, max_tokens=12)
    evaluation = job.evaluation.model_copy(update={"problems": tuple(problems)})
    job = job.model_copy(
        update={"evaluation": evaluation, "prompting": Prompting(system="Be brief.", examples=examples)}
    )
    responses = engine_with("vllm", concurrency=2).run(job, tmp_path, print).responses
    assert not children()
    local = engine.run(job.model_copy(update={"precision": "float32"}), tmp_path, print).responses
    print(*responses, *local, sep="\n")
    assert {each.correct for each in responses} == {True, False}
    # The server's weights have 8 bits, which may turn a guess at the long product.
    assert responses[:3] == local[:3]

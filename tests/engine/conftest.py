import json

import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from ade.data.testbed import MATH_MAX_TOKENS, MATH_MODEL, arithmetic
from ade.engine.common.adapters import is_adapter
from ade.engine.engines import open_engine
from ade.engine.local.engine import LocalEngine
from ade.engine.local.models import load
from ade.records.compute import Compute
from ade.records.jobs import (
    CONSUMED_FILE,
    ROLLOUTS_FILE,
    Consumed,
    EvalJob,
    Evaluation,
    GrpoJob,
    MeasureJob,
    Selection,
    SftJob,
)
from ade.records.problems import Rollout, Trajectory, Turn
from ade.records.recipe import Decoding, Grpo, Prompting, Scoring, Sft
from tests.engine.stand_ins import Sampling, stand_in

SPECIAL_TOKENS = ["<s>", "</s>", "<end>"]
SHAPE = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "max_position_embeddings": 128}
GROUPED = {**SHAPE, "intermediate_size": 48, "num_key_value_heads": 2}
GEMMA = {**GROUPED, "head_dim": 16, "query_pre_attn_scalar": 24, "sliding_window": 6, "pad_token_id": 1}
GEMMA["layer_types"] = ["sliding_attention", "full_attention"]
ARCHITECTURES = {
    "gpt2": SHAPE,
    "llama": GROUPED,
    "qwen2": GROUPED,
    "mistral": {**GROUPED, "sliding_window": 6},
    "qwen3": {**GROUPED, "head_dim": 16},
    "smollm3": {**GROUPED, "no_rope_layers": [1, 0], "pad_token_id": 1},
    "gemma": {**GROUPED, "head_dim": 16, "pad_token_id": 1},
    "gemma2": {**GEMMA, "attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
    "gemma3_text": GEMMA,
    "gemma3": {
        "text_config": {**GEMMA, "vocab_size": 259},
        "vision_config": {**SHAPE, "intermediate_size": 8, "image_size": 32},
    },
    "granite": {**GROUPED, "logits_scaling": 2.0},
    "mamba": {"hidden_size": 16, "num_hidden_layers": 1, "state_size": 4},
    "bart": {"d_model": 32, "decoder_layers": 1, "encoder_layers": 1, "decoder_ffn_dim": 32, "init_std": 0.3},
    "bert": {**SHAPE, "intermediate_size": 32},
}


def byte_tokenizer(adds_bos, chat_template):
    vocabulary = [*SPECIAL_TOKENS, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    backend = Tokenizer(models.BPE({token: number for number, token in enumerate(vocabulary)}, merges=[]))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(SPECIAL_TOKENS)
    if adds_bos:
        backend.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", pad_token="</s>", chat_template=chat_template
    )


@pytest.fixture(scope="session")
def engine():
    return LocalEngine(Compute(device="cpu", threads=1))


@pytest.fixture(scope="session")
def save_model(tmp_path_factory, engine):
    """Saves a random model with one token for each byte. Its pad token is its EOS, and `<end>` is token 2."""

    def save(architecture="gpt2", adds_bos=False, chat_template=None, generation=None, **settings):
        folder = tmp_path_factory.mktemp(architecture)
        tokenizer = byte_tokenizer(adds_bos, chat_template)
        common = {"vocab_size": len(tokenizer), "bos_token_id": 0, "eos_token_id": 1, "initializer_range": 0.3}
        config = transformers.AutoConfig.for_model(architecture, **(common | ARCHITECTURES[architecture] | settings))
        torch.manual_seed(0)
        model = transformers.AutoModelForCausalLM.from_config(config)
        with torch.no_grad():  # Biases start at 0 and norms at 1, which would hide a path that ignores them.
            for weight in model.parameters():
                weight += 0.1 * torch.randn_like(weight) * (weight.dim() == 1)
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        if generation is not None:
            (folder / "generation_config.json").write_text(json.dumps(generation))
        return folder

    return save


@pytest.fixture(scope="session")
def random_model(save_model):
    loaded = {}

    def get(architecture="gpt2", precision="float32", **settings):
        key = repr((architecture, precision, settings))
        if key not in loaded:
            loaded[key] = load(str(save_model(architecture, **settings)), torch.device("cpu"), precision)
        return loaded[key]

    return get


@pytest.fixture(scope="session")
def math_model(engine):
    return load(str(MATH_MODEL), torch.device("cpu"))


class Jobs:
    """Small jobs for the packaged model."""

    def __init__(self):
        self.problems = arithmetic.problem_sets().train[:64]

    def evaluation(self, problems=10, samples=2, seed=3, **decoding):
        decoding = Decoding(**({"temperature": 0.6, "top_p": 0.95, "max_tokens": MATH_MAX_TOKENS} | decoding))
        return Evaluation(problems=self.problems[-problems:], samples=samples, decoding=decoding, seed=seed)

    def measure(self, model=MATH_MODEL):
        return MeasureJob(model=str(model), prompting=Prompting(), problems=self.problems[:3])

    def eval(self, model=MATH_MODEL, scoring=None, **evaluation):
        evaluation = self.evaluation(**evaluation)
        where = {"model": str(MATH_MODEL), "adapter": str(model)} if is_adapter(model) else {"model": str(model)}
        return EvalJob(**where, prompting=Prompting(), scoring=scoring or Scoring(), evaluation=evaluation)

    def grpo(self, model=MATH_MODEL, **settings):
        recipe = {"steps": 2, "prompts_per_step": 4, "group_size": 4, "learning_rate": 1e-4, "checkpoint_every": 2}
        recipe = Grpo(**(recipe | {key: settings.pop(key) for key in list(settings) if key in Grpo.model_fields}))
        ids = [problem.id for problem in self.problems]
        size = recipe.prompts_per_step
        fields = {
            "prompting": Prompting(),
            "scoring": Scoring(),
            "max_tokens": 32,
            "problems": self.problems,
            "schedule": [[ids[(step * size + at) % len(ids)] for at in range(size)] for step in range(recipe.steps)],
            "reward_source": None,
            "selection": Selection(evaluation=self.evaluation(), order=("average", "pass")),
            "seed": 1,
        }
        return GrpoJob(model=str(model), recipe=recipe, **(fields | settings))

    def sft(self, model=MATH_MODEL, **settings):
        recipe = {"epochs": 3, "batch_size": 4, "learning_rate": 1e-3}
        recipe |= {key: settings.pop(key) for key in list(settings) if key in Sft.model_fields}
        fields = {
            "scoring": Scoring(),
            "trajectories": [self.talk(each.id, each.text, each.solution) for each in self.problems[:10]],
            "selection": Selection(evaluation=self.evaluation(), order=("pass", "average")),
            "seed": 1,
        }
        return SftJob(model=str(model), prompting=Prompting(), recipe=Sft(**recipe), **(fields | settings))

    @staticmethod
    def talk(name, *texts):
        turns = [Turn(role=("user", "assistant")[place % 2], text=text) for place, text in enumerate(texts)]
        return Trajectory(id=name, problem_id=name, turns=turns)


@pytest.fixture(scope="session")
def jobs():
    return Jobs()


@pytest.fixture(scope="session")
def rollouts_in():
    return lambda folder: list(map(Rollout.model_validate_json, (folder / ROLLOUTS_FILE).read_bytes().splitlines()))


@pytest.fixture(scope="session")
def outcome():
    """All that a training job gave and left behind, except its times."""

    def read(result, folder):
        files = {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}
        times = {"__all__": {"seconds"}}
        return result.model_dump(
            exclude={"seconds": True, "peak_bytes": True, "steps": times, "sft_steps": times}
        ), files

    return read


@pytest.fixture(scope="session")
def consumed_in():
    return lambda folder: list(map(Consumed.model_validate_json, (folder / CONSUMED_FILE).read_bytes().splitlines()))


@pytest.fixture(scope="session")
def llamafactory(installed):
    installed("llamafactory")
    return open_engine(Compute(device="cpu", threads=1, engine={"name": "llamafactory"}))


@pytest.fixture(scope="session")
def sampling(engine):
    with Sampling() as server:
        yield server


@pytest.fixture(scope="module")
def served_engine(sampling, tmp_path_factory):
    """Evaluates through a `vllm serve` that stands in for the real one, which needs a GPU."""
    with pytest.MonkeyPatch.context() as patch:
        stand_in(patch, tmp_path_factory.mktemp("vllm"), "vllm", "vllm", sampling.program)
        yield open_engine(Compute(device="cpu", threads=1, engine={"sampler": "vllm", "vllm": {"concurrency": 4}}))

"""vLLM runs only on a GPU, so what ADE says to it is held against its source, read from the pinned wheel."""

import ast
import json
import os
import re
import zipfile

import pytest

from ade.data.testbed import MATH_MODEL
from ade.engine.engines import launches, open_engine
from ade.engine.external.gpus import Gpus
from ade.engine.external.logs import OUT_OF_MEMORY
from ade.engine.vllm.commands import KEY_VARIABLE, LORA_RANKS, VLLM, serve_launch
from ade.records.compute import Compute, VllmSettings
from scripts.install_llama import HOME

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def source():
    wheel = next(HOME.glob(f"vllm-{VLLM.version}-*.whl"), None)
    if wheel is None:
        cure = f"run: pip download --no-deps --only-binary :all: --dest {HOME} vllm=={VLLM.version}"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(cure)
    with zipfile.ZipFile(wheel) as archive:
        yield lambda path: archive.read(f"vllm/{path}").decode()


def fields_of(text, *classes):
    found = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.ClassDef) and node.name in classes]
    return {line.target.id for node in found for line in node.body if isinstance(line, ast.AnnAssign)}


def test_every_flag_and_variable_of_the_server_exists(source, jobs, tmp_path):
    [launch] = launches(Compute(device="cuda", engine={"sampler": "vllm"}), jobs.eval(), tmp_path)
    given = dict(zip(launch.command[3::2], launch.command[4::2], strict=True))
    known = set(re.findall(r'add_argument\(\s*"(--[\w-]+)"', source("engine/arg_utils.py")))
    frontend = fields_of(source("entrypoints/openai/cli_args.py"), "BaseFrontendArgs", "FrontendArgs")
    assert set(given) <= known | {"--" + field.replace("_", "-") for field in frontend}
    model = source("config/model.py")
    assert re.search(rf'ModelDType = Literal\[.*"{given["--dtype"]}"', model)
    assert f'self.generation_config == "{given["--generation-config"]}"' in model or 'src == "vllm"' in model
    for variable in (KEY_VARIABLE, *(name for name in launch.variables if name.startswith("VLLM"))):
        assert f'"{variable}": lambda' in source("envs.py")


def test_an_adapter_is_served_by_flags_that_exist_at_a_rank_that_vllm_has(source, tmp_path):
    command = serve_launch("m", VllmSettings(), Gpus(("0",)), tmp_path, 99, adapter=("/a=b,c", 12)).command
    assert command[command.index("--max-lora-rank") + 1] == "16"
    assert f"Literal[1, {', '.join(map(str, LORA_RANKS))}]" in source("config/lora.py")
    assert all(f'"{flag}"' in source("engine/arg_utils.py") for flag in ("--enable-lora", "--max-lora-rank"))
    module = json.loads(command[command.index("--lora-modules") + 1])
    assert set(module) <= fields_of(source("entrypoints/openai/models/protocol.py"), "LoRAModulePath")


def test_every_field_that_the_client_sends_or_reads_exists(source, sampling, jobs, tmp_path):
    sampling.serves[:] = [str(MATH_MODEL)]
    engine = open_engine(Compute(device="cpu", threads=1, engine={"vllm": {"url": sampling.url}}))
    engine.run(jobs.eval(problems=1), tmp_path, print)
    protocol = source("entrypoints/openai/completion/protocol.py")
    assert set(sampling.requests[-1]) - fields_of(protocol, "CompletionRequest") == {"repeat_penalty"}  # llama.cpp's.
    assert 'extra="allow"' in source("entrypoints/openai/engine/protocol.py")
    assert {"token_ids", "finish_reason"} <= fields_of(protocol, "CompletionResponseChoice")
    assert "root" in fields_of(source("entrypoints/openai/engine/protocol.py"), "ModelCard")
    assert "top_k must be 0 (disable)" in source("sampling_params.py")


def test_its_three_ways_to_lack_memory_are_recognized(source):
    trees = [ast.parse(source(path)) for path in ("v1/core/kv_cache_utils.py", "v1/worker/utils.py")]
    raised = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Raise)]
    assert sum(bool(OUT_OF_MEMORY.search(ast.unparse(node))) for node in raised) >= 3

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import huggingface_hub.constants
import pytest
import torch
from safetensors.torch import load_file, save_file

from ade.engine.local import lean, models
from ade.engine.local.engine import LocalEngine
from ade.engine.local.models import ModelCache, load
from ade.engine.local.network import PlainNetwork
from ade.errors import JobFailed
from ade.records.compute import Compute

CPU = torch.device("cpu")


def refusal(name):
    with pytest.raises(JobFailed) as failure:
        load(str(name), CPU)
    assert failure.value.fault == "model"
    return str(failure.value)


def rewrite_weights(folder, change):
    weights = {name: weight.clone() for name, weight in load_file(folder / "model.safetensors").items()}
    change(weights)
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})


def test_a_broken_folder_is_refused_with_its_cause(save_model, tmp_path):
    assert "no config.json" in refusal(tmp_path)
    assert "not a causal language model" in refusal(save_model("bert"))

    folder = save_model()
    rewrite_weights(folder, lambda weights: weights["transformer.ln_f.bias"].fill_(torch.nan))
    assert "not finite" in refusal(folder)
    rewrite_weights(folder, lambda weights: weights.pop("transformer.ln_f.bias"))
    assert "lack 1 of its weights, such as transformer.ln_f.bias" in refusal(folder)
    (folder / "model.safetensors").write_text("cut short")
    assert "header" in refusal(folder)

    folder = save_model()
    for file in folder.glob("tokenizer*"):
        file.unlink()
    assert "no tokenizer files" in refusal(folder)


def test_a_models_own_code_is_never_run(tmp_path):
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert "never runs" in refusal(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("status", "cause"), [(404, "answered 404"), (None, "cannot be reached")])
def test_an_unknown_id_or_a_dead_hub_fails_after_one_request(monkeypatch, status, cause):
    requests = []

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append(self.path)
            if status:
                self.send_error(status)

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        settings = {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(huggingface_hub.constants, name, value)
        try:
            assert cause in refusal("nobody/nothing")
        finally:
            server.shutdown()
    assert requests == ["/nobody/nothing/resolve/main/config.json"]


def test_a_lean_path_that_disagrees_with_the_model_is_not_taken(save_model, monkeypatch):
    monkeypatch.setitem(lean.ACTIVATIONS, "silu", torch.relu)
    assert load(str(save_model("llama")), CPU).policy.path is PlainNetwork


def test_the_cache_keeps_recent_models_within_its_bounds(save_model, monkeypatch):
    cache, (first, second, third) = ModelCache(CPU), (str(save_model()) for _ in range(3))
    monkeypatch.setattr(models, "CACHED_MODELS", 2)
    kept, evicted = cache.get(first, "float32"), cache.get(second, "float32")
    assert cache.get(first, "float32") is kept
    cache.get(third, "float32")
    assert cache.get(first, "float32") is kept
    assert cache.get(second, "float32") is not evicted
    monkeypatch.setattr(models, "CACHED_BYTES", 1)
    assert cache.get(second, "float32") is cache.get(second, "float32")
    assert cache.get(first, "float32") is not kept


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
@pytest.mark.parametrize("device", ["cuda", "auto"])
def test_a_gpu_that_torch_cannot_use_is_never_passed_over_in_silence(jobs, tmp_path, monkeypatch, device):
    monkeypatch.setattr("ade.engine.external.gpus.present", lambda: ("0",))
    monkeypatch.setattr(torch, "use_deterministic_algorithms", lambda mode: None)
    with pytest.raises(JobFailed, match=r"finds no GPU.*set compute\.device to cpu"):
        LocalEngine(Compute(device=device)).run(jobs.measure(), tmp_path, print)


@pytest.mark.integration
def test_smollm2_takes_the_lean_path_and_keeps_its_tokenizer_when_saved(tmp_path):
    model = load("HuggingFaceTB/SmolLM2-135M-Instruct", CPU)
    assert model.policy.path is lean.LeanNetwork
    model.save(model.policy, tmp_path)
    text = "<|im_start|>user\nIt's  1234.5 é\n\n\\boxed{7}<|im_end|>"
    saved = load(str(tmp_path), CPU)
    assert (saved.tokenizer.encode(text), saved.stop_ids) == (model.tokenizer.encode(text), model.stop_ids)

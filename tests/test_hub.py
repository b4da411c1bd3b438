"""A model of which the Hub's cache holds only some files."""

import os
import subprocess
import sys

import pytest

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
IN_PART = f"""
from huggingface_hub import hf_hub_download
for name in ("config.json", "tokenizer.json", "generation_config.json"):
    hf_hub_download({MODEL!r}, name)
"""
READ = f"""
from ade.engine.common.language import read_language
assert read_language({MODEL!r}).tokenizer.chat_template
"""


@pytest.mark.integration
def test_it_gets_its_chat_template_or_is_refused(tmp_path):
    def run(source, **variables):
        variables = os.environ | {"HF_HUB_CACHE": str(tmp_path)} | variables
        return subprocess.run([sys.executable, "-c", source], env=variables, capture_output=True, text=True)

    assert run(IN_PART).returncode == 0
    assert "the cache lacks its tokenizer_config.json" in run(READ, HF_HUB_OFFLINE="1").stderr
    assert run(READ).returncode == 0
    assert run(READ, HF_HUB_OFFLINE="1").returncode == 0

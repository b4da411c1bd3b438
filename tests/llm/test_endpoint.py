"""Nothing here sends a request."""

import pytest

from ade.errors import InputError
from ade.llm.endpoint import HOSTED, find_endpoint
from ade.llm.wire import Misconfigured
from ade.records.llm import LlmSettings, ModelOverrides, ModelSettings

LOCAL = "http://127.0.0.1:8000/v1"


def test_a_local_model_sits_beside_a_hosted_one():
    settings = LlmSettings(retries=1, concurrency=2, models={"openai:small": {"base_url": LOCAL, "retries": 0}})
    small, large = (find_endpoint(spec, settings) for spec in ("openai:small", "openai:large"))
    assert (small.api, small.url, large.api, large.url) == ("chat", LOCAL, "responses", HOSTED["openai"])
    assert settings.for_model("openai:small") == ModelSettings(base_url=LOCAL, retries=0, concurrency=2)
    assert LlmSettings.model_validate_json(settings.model_dump_json()) == settings


def test_every_setting_can_be_set_for_one_model():
    assert list(ModelOverrides.model_fields) == list(ModelSettings.model_fields)


@pytest.mark.parametrize("provider", HOSTED)
def test_a_hosted_model_without_a_key_names_the_variable(provider):
    with pytest.raises(Misconfigured, match=f"Set {provider.upper()}_API_KEY"):
        find_endpoint(f"{provider}:large", LlmSettings()).credential()


@pytest.mark.parametrize("key", ["secret\nsecret", "secret…"])
def test_a_key_that_cannot_be_sent_is_refused_unquoted(key, monkeypatch):
    monkeypatch.setenv("MY_KEY", key)
    with pytest.raises(Misconfigured, match="MY_KEY") as raised:
        find_endpoint("openai:small", LlmSettings(base_url=LOCAL, api_key_env="MY_KEY")).credential()
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    "setting",
    [
        {"base_url": "http://me:secret@127.0.0.1/v1"},
        {"base_url": "http://127.0.0.1/v1?key=secret"},
        {"base_url": "me:secret@127.0.0.1"},
        {"base_url": "http://127.0.0.1:secret/v1"},
        {"api_key_env": "sk-secret"},
        {"api_key_env": "gsk_secret"},
    ],
)
def test_a_credential_in_the_settings_is_refused_unquoted(setting):
    for fields in (setting, {"models": {"openai:small": setting}}):
        with pytest.raises(InputError, match=next(iter(setting))) as raised:
            LlmSettings(**fields)
        assert "secret" not in str(raised.value)


def test_a_credential_in_the_environments_address_is_refused(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://me:secret@127.0.0.1/v1")
    with pytest.raises(InputError, match="no user name"):
        find_endpoint("openai:small", LlmSettings())


@pytest.mark.parametrize(("spec", "cure"), [("antropic:x", "Did you mean 'anthropic'"), ("openai:", "openai:MODEL")])
def test_a_bad_name_gets_its_cure(spec, cure):
    with pytest.raises(InputError, match=cure):
        find_endpoint(spec, LlmSettings())


@pytest.mark.parametrize("provider", HOSTED)
def test_a_providers_key_goes_only_where_the_user_named_it(provider, monkeypatch):
    variable = f"{provider.upper()}_API_KEY"
    monkeypatch.setenv(variable, "secret")

    def key(**settings):
        return find_endpoint(f"{provider}:large", LlmSettings(**settings)).key

    assert (key(), key(base_url=LOCAL), key(base_url=LOCAL, api_key_env=variable)) == ("secret", "", "secret")
    monkeypatch.setenv(f"{provider.upper()}_BASE_URL", LOCAL)
    assert (key(), key(base_url=LOCAL), key(base_url="http://127.0.0.1:8001/v1")) == ("secret", "secret", "")

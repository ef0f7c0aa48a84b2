import pytest

from perdure.config.loading import load_config
from perdure.runtime.core.documents import read_document
from perdure.runtime.core.errors import StartupError

TEXT = "agents:\n  a:\n    system: |\n      Café\n      no\n"


def load(tmp_path, text, **environment):
    (tmp_path / "perdure.yaml").write_text(text)
    return load_config(tmp_path / "perdure.yaml", environment)


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"]
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(encoding, newline):
    saved = TEXT.replace("\n", newline).encode(encoding)
    assert read_document(saved) == {"agents": {"a": {"system": "Café\nno\n"}}}


def test_yaml_words_stay_words_and_anchors_merge():
    text = b"a: &base {on: no, 1: 2030-01-02}\nb: {<<: *base, on: true}\n"
    assert read_document(text) == {
        "a": {"on": "no", "1": "2030-01-02"},
        "b": {"on": True, "1": "2030-01-02"},
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: 1\na: 2", "line 2: the key 'a' appears twice"),
        ("a:\n\tb: 1", "line 2"),
        ("a: {{ b }}", "put quotes around"),
        ("a: !!python/name:os.system x", "not supported"),
        ("a: &a [*a]", "refers to itself"),
        ("a: 1\n---\nb: 2", "second document"),
        ("a: !!bool x", "not a valid bool"),
        ("a: .inf", "out of range"),
        (
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9)),
            "expands",
        ),
    ],
)
def test_bad_yaml_names_its_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        read_document(text.encode())


def test_a_variable_s_value_is_text_and_never_yaml(tmp_path):
    config = load(tmp_path, "agents: {a: {system: '${ENV.X}'}}\nactions:\n", X="a: [b ${ENV.X}")
    assert config.agents["a"].system == "a: [b ${ENV.X}"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("models: {m: {api_key: '${ENV.ABSENT}'}}", "models.m.api_key: .* ABSENT is not set"),
        ("models: {m: {timeouts: {idel: 1}}}", "models.m.timeouts: .* Did you mean 'idle'"),
        ("models: {m: {fallback: [n]}}", "models.m.fallback: Unknown model 'n'"),
        ("models: {m: {base_url: 'localhost:8080'}}", "models.m.base_url: must be an http"),
        ("actions: {a: {kind: http}}", "actions.a: an http action needs a url"),
        ("actions: {a: {kind: client, approval: yes}}", "not always, never or an"),
        ("actions: {a: {kind: client, approval: '{{ args.n }}'}}", "'args' is undefined"),
        ("actions: {a: {kind: client, approval: true}}", "not always, never or an"),
        ("models: {m: {key_pool: p}}", "models.m.key_pool: Unknown key pool 'p'"),
        ("models: {m: {options: {max_tokens: 0}}}", "max_tokens must be a whole number"),
        ("key_pools: {p: {keys: {}}}", "key_pools.p.keys"),
        ("egress: {allow: ['127.0.0.1:80']}", "egress.allow.0.: write a host name"),
        ("- a", "must be a mapping"),
    ],
)
def test_a_mistake_is_named_with_its_place(tmp_path, text, cause):
    with pytest.raises(StartupError, match=cause):
        load(tmp_path, text)


def test_a_local_model_is_only_for_those_who_have_no_other(tmp_path):
    assert load(tmp_path, "").models["default"].provider == "local"
    for variable in ({"OPENAI_API_KEY": "k"}, {"OPENAI_BASE_URL": "http://127.0.0.1:1/v1"}):
        assert load(tmp_path, "", **variable).models["default"].provider == "openai"
    config = load(tmp_path, "models: {mine: {}}", OPENAI_API_KEY="k")
    assert (list(config.models), config.default_model) == (["mine"], "mine")


def test_an_anthropic_key_is_enough(tmp_path):
    model = load(tmp_path, "", ANTHROPIC_API_KEY="k").models["default"]
    assert (model.provider, model.own_key, model.base_url) == ("anthropic", "k", None)


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("0.0.0.0", "http://127.0.0.1:11434/v1"),
        (":8000", "http://127.0.0.1:8000/v1"),
        ("[::1]:8000", "http://[::1]:8000/v1"),
        ("gpu.test", "http://gpu.test:11434/v1"),
        ("https://gpu.test/ollama/", "https://gpu.test/ollama/v1"),
    ],
)
def test_ollama_s_host_is_enough_in_any_of_its_forms(tmp_path, host, url):
    assert load(tmp_path, "", OLLAMA_HOST=host).models["default"].base_url == url

import pytest

from perdure.config.loading import load_config
from perdure.core.documents import read_document
from perdure.core.errors import StartupError

TEXT = "agents:\n  a:\n    system: |\n      Café\n      no\n"


def load(tmp_path, text, **environment):
    (tmp_path / "perdure.yaml").write_text(text)
    return load_config(tmp_path / "perdure.yaml", environment)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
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


@pytest.mark.parametrize(
    "spelling",
    [
        *("${KEY}", "${env:KEY}", "${env.KEY}", "${ENV:KEY}", "${KEY:-other}", "${UNSET:-hush}"),
        *("$KEY", "%KEY%", "{env:KEY}", "${{ env.KEY }}", "$env:KEY", "os.environ/KEY"),
    ],
)
def test_a_key_is_filled_in_however_it_is_spelled(tmp_path, spelling):
    config = load(tmp_path, f"models: {{m: {{api_key: '{spelling}'}}}}", KEY="hush")
    assert config.models["m"].own_key == "hush"


def test_variables_are_filled_in_wherever_a_credential_or_an_address_goes(tmp_path):
    text = """
        models: {m: {base_url: "${URL}/v1", key_pool: p}}
        key_pools: {p: {keys: {a: "${KEY}"}}}
        actions: {a: {url: "${URL}/a?k=$KEY", headers: {authorization: Bearer $KEY}}}
        agents: {a: {webhook: {url: "${URL}/hook"}}}
        search: {engine: brave, api_key: "${KEY}"}
        acp_agents: {c: {command: c, args: [--key, "${KEY}"], env: {K: "${KEY}"}}}
        skills: {sources: [{source: a/b, token: "${KEY}"}]}
    """
    config = load(tmp_path, text, KEY="hush", URL="https://a.test")
    assert config.models["m"].base_url == "https://a.test/v1"
    assert config.actions["a"].url == "https://a.test/a?k=hush"
    assert config.actions["a"].headers["authorization"].get_secret_value() == "Bearer hush"
    assert config.agents["a"].webhook.url == "https://a.test/hook"
    assert config.acp_agents["c"].args == ["--key", "hush"]
    keys = [config.key_pools["p"].keys["a"], config.search.api_key, config.skills.sources[0].token]
    keys.append(config.acp_agents["c"].env["K"])
    assert [key.get_secret_value() for key in keys] == ["hush"] * 4


def test_text_that_only_looks_like_a_variable_stays(tmp_path, caplog):
    text = """
        models: {m: {api_key: pa$KEY, options: {stop: ["${KEY}"]}}}
        agents: {a: {system: "Write ${KEY}."}}
        acp_agents: {c: {command: sh, args: [-c, "echo ${KEY} $KEY"]}}
        actions:
          a:
            description: Costs ${KEY}.
            url: https://a.test/%C3%A9/$metadata?price=${KEY}
            parameters: {type: object, properties: {KEY: {type: string}}}
    """
    config = load(tmp_path, text, KEY="hush", C3="hush", metadata="hush")
    assert "hush" not in repr(config) + config.models["m"].own_key
    assert caplog.messages == []


def test_a_password_that_looks_like_a_variable_is_not_logged(tmp_path, caplog):
    assert load(tmp_path, "models: {m: {api_key: $ECRET99}}").models["m"].own_key == "$ECRET99"
    assert "models.m.api_key" in caplog.text
    assert "ECRET99" not in caplog.text


def test_an_unset_variable_is_named(tmp_path, caplog):
    assert load(tmp_path, "models: {m: {api_key: '${UNSET}'}}").models["m"].own_key == "${UNSET}"
    assert "models.m.api_key: the environment variable UNSET is not set" in caplog.text
    with pytest.raises(StartupError, match=r"models\.m\.base_url: .* UNSET is not set"):
        load(tmp_path, "models: {m: {base_url: '${UNSET}/v1'}}")


@pytest.mark.parametrize("word", ["2.10", "007", "0x1F", "1e3", "1_000", "+1", "True", "~", ".inf"])
def test_what_is_text_to_a_program_stays_as_typed(tmp_path, word):
    program = f"{{command: c, args: [{word}], env: {{A: {word}}}, timeout: 2.50}}"
    text = f"mcpServers: {{s: {program}}}\nacp_agents: {{c: {program}}}"
    config = load(tmp_path, text)
    for each in (config.mcp_servers["s"], config.acp_agents["c"]):
        assert (each.args, each.reveal_environment(), each.timeout) == ([word], {"A": word}, 2.5)


def test_a_version_stays_as_typed_in_json_and_in_other_settings(tmp_path):
    text = """{"mcpServers": {"s": {"command": "c", "args": [2.10, true]}},
        "skills": {"sources": [{"source": "a/b", "ref": 1.10}]},
        "models": {"m": {"model": 4.10, "headers": {"v": 2.10}, "options": {"top_p": 0.50}}}}"""
    for config in (load(tmp_path, text), load(tmp_path, f"# YAML\n{text}")):
        assert config.mcp_servers["s"].args == ["2.10", "true"]
        assert config.skills.sources[0].ref == "1.10"
        model = config.models["m"]
        assert (model.model, model.headers["v"].get_secret_value()) == ("4.10", "2.10")
        assert model.options == {"top_p": 0.5}


@pytest.mark.parametrize(
    "text",
    [
        "plugins:_m",
        "plugins:_m\nmodels: {m: {}}",
        "models:_\n  m: {}",
        "models:\n  m:\n    model:_x",
        "models:\n  m:\n    model:_x\n    stream: false",
        "models:\n  m:\n    stream: false\n    model:_x\n",
        "models:\n  m:\n    model_: x",
        "models:\n  m: {model:_x}",
        "models:\n__m: {}",
        "mcp-servers:\n  s:\n    command:_x",
    ],
)
@pytest.mark.parametrize(("space", "name"), [("\xa0", "no-break space"), ("\u3000", "U.3000")])
def test_a_character_that_only_looks_like_a_space_is_named(tmp_path, text, space, name):
    text = text.replace("_", space).replace("mcp-", "mcp_")
    with pytest.raises(StartupError, match=name):
        load(tmp_path, text)


def test_a_no_break_space_in_prose_is_kept(tmp_path):
    config = load(tmp_path, "agents:\n  a:\n    system: Note:\xa0oui\xa0!")
    assert config.agents["a"].system == "Note:\xa0oui\xa0!"

"""Aliases with `credentials`: the clouds' real libraries, against servers on loopback."""

import asyncio
import json
import subprocess
import sys
import time
from contextlib import closing

import pytest

from perdure.config.credentials import CloudCredentials
from perdure.config.models import ModelConfig
from perdure.config.schema import Config
from perdure.config.settings import load_settings
from perdure.core.errors import Invalid, StartupError
from perdure.core.messages import Message
from perdure.core.models import read_as
from perdure.features.catalog.service import Catalog
from perdure.integrations.providers.counters import Counters
from perdure.integrations.providers.credentials.sources import fetch_token, with_defaults
from perdure.runtime.models.model import ModelFault, ModelRequest
from tests.rig import free_port, of_type
from tests.rig.clouds import TokenEndpoints, find_issued, read_bedrock_token
from tests.rig.processes import environment
from tests.rig.protocols import PROTOCOLS
from tests.rig.world import calls, refuses, says

CHAT, RESPONSES, CLAUDE = PROTOCOLS.values()
CLOUDS = ["aws", "google", "azure"]
PROJECT = "/v1/projects/acme/locations/global"
VERTEX_CLAUDE = "/publishers/anthropic/models/claude-sonnet-4-5@20250929"
ROUTES = {  # the cloud, base_url's path, the model, its protocol, and the rest of the path
    "bedrock-claude": ("aws", "/anthropic", "anthropic.claude-sonnet-5-5", CLAUDE, "/v1/messages"),
    "bedrock-gpt": ("aws", "/openai/v1", "openai.gpt-5.6-luna", RESPONSES, "/responses"),
    "bedrock-oss": ("aws", "/v1", "openai.gpt-oss-120b", CHAT, "/chat/completions"),
    "vertex-claude": (
        "google",
        PROJECT,
        "claude-sonnet-4-5@20250929",
        CLAUDE,
        f"{VERTEX_CLAUDE}:streamRawPredict",
    ),
    "vertex-gemini": (
        "google",
        f"{PROJECT}/endpoints/openapi",
        "google/gemini-3.8-flash",
        CHAT,
        "/chat/completions",
    ),
    "foundry-claude": ("azure", "/anthropic/v1", "support", CLAUDE, "/messages"),
    "azure-gpt": ("azure", "/openai/v1", "gpt-6.1-terra", RESPONSES, "/responses"),
}


@pytest.fixture(scope="module")
def endpoints():
    endpoints = TokenEndpoints()
    yield endpoints
    endpoints.close()


@pytest.fixture
def set_variables(monkeypatch):
    def set_variables(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value) if value else monkeypatch.delenv(name, raising=False)

    return set_variables


@pytest.fixture(autouse=True)
def tokens(endpoints, tmp_path, set_variables):
    endpoints.reset()
    set_variables(endpoints.environment(tmp_path))
    return endpoints


@pytest.fixture
async def build(world, tmp_path):
    """Makes models in this process, one for each `credentials` that it is given."""
    catalogs = []

    def build(*credentials, **settings):
        alias = {"base_url": f"{world.url}/v1", "model": "m"} | settings
        models = {f"m{n}": alias | {"credentials": each} for n, each in enumerate(credentials)}
        config = read_as(Config, {"models": models, "default_model": "m0"})
        catalogs.append(Catalog(config, tmp_path, load_settings({}, tmp_path), Counters()))
        return list(catalogs[-1].models.by_alias.values())

    yield build
    for catalog in catalogs:
        await catalog.close()


async def ask(model):
    async def ignore(text, reasoning):
        pass

    request = ModelRequest([Message(role="user", text="x")])
    return (await model.complete(request, ignore, await model.open_report(None))).message.text


async def fault_of(model):
    with pytest.raises(ModelFault) as raised:
        await ask(model)
    return raised.value


def alias_for(route, world):
    cloud, path, model, *_ = ROUTES[route]
    return {"credentials": cloud, "base_url": world.url + path, "model": model}


def test_an_agent_works_at_every_cloud_and_waits_out_a_token_endpoint(spawn, world, tokens):
    config = world.config()
    config["models"] |= {route: alias_for(route, world) for route in ROUTES}
    config["models"]["azure-gpt"] |= {"max_attempts": 1, "retry_for": 600}
    server = spawn(config).start()
    for route, (_, path, _, protocol, rest) in ROUTES.items():
        world.script(protocol.streams(calls=[("lookup", {"key": route})]), protocol.streams("ok"))
        execution = server.api.run(input="x", model=route, actions=["lookup"])
        assert (execution["error"], execution["text"]) == (None, "ok"), route
        seen = world.requests[-1]
        assert (seen.path, world.arguments("lookup")[-1]) == (path + rest, {"key": route})
        assert (find_issued(seen) in tokens.issued, "x-api-key" in seen.headers) == (True, False)
        assert ("anthropic-version" in seen.headers) == rest.endswith("/messages")

    tokens.status = 503
    world.script(refuses(401, f"{tokens.issued[-1]} has expired"), RESPONSES.streams("ok"))
    id = server.api.create(input="x", model="azure-gpt")
    events = server.api.events(id, until=lambda seen: of_type(seen, "model.waiting"))
    assert "token endpoint answered 503" in of_type(events, "model.waiting")[0]["error"]["message"]
    tokens.status = 200
    assert server.api.finish(id)["text"] == "ok"
    shown = json.dumps(server.api.events(id)) + server.log
    assert not [token for token in tokens.issued if token in shown]


def test_doctor_uses_the_same_credentials(world, tokens, tmp_path):
    alias = {"credentials": "azure", "base_url": f"{world.url}/v1", "model": "m"}
    (tmp_path / "perdure.json").write_text(json.dumps({"models": {"main": alias}}))
    world.script(calls(("get_order", {"id": "A7"})), says("Shipped."), says({"status": "shipped"}))
    command = [sys.executable, "-m", "perdure", "doctor"]
    done = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True)
    assert "ok    model:main" in done.stdout, done
    assert list(map(find_issued, world.requests)) == tokens.issued * 3


async def test_claude_at_vertex_has_another_method_for_a_whole_reply(build, world):
    [model] = build("google", **alias_for("vertex-claude", world), stream=False)
    world.script(CLAUDE.answers("ok"))
    assert await ask(model) == "ok"
    [seen] = world.requests
    assert seen.path == f"{PROJECT}{VERTEX_CLAUDE}:rawPredict"
    assert seen.body["anthropic_version"] == "vertex-2023-10-16"


@pytest.mark.parametrize("cloud", CLOUDS)
async def test_concurrent_runs_of_two_aliases_fetch_one_token(build, world, tokens, cloud):
    world.always = lambda seen: says("ok")
    await asyncio.gather(*map(ask, build(cloud, cloud) * 10))
    assert (len(tokens.asked), list(map(find_issued, world.requests))) == (1, tokens.issued * 20)


@pytest.mark.parametrize("cloud", CLOUDS)
def test_a_short_lived_token_is_given_no_longer_a_life_than_it_has(tokens, cloud):
    tokens.seconds, before = 200, time.time()
    token = fetch_token(CloudCredentials(cloud=cloud, scope=None if cloud == "aws" else "a-scope"))
    assert before + 100 < token.expires_at <= time.time() + 200
    assert token.value not in repr(token)


@pytest.mark.parametrize(
    ("cloud", "refusal"),
    [
        ("aws", refuses(403, "The security token included in the request is expired")),
        *((cloud, refuses(401)) for cloud in CLOUDS),
    ],
)
async def test_a_rejected_token_is_renewed(build, world, tokens, cloud, refusal):
    [model] = build(cloud)
    world.script(refusal, says("ok"), says("ok"))
    assert [await ask(model), await ask(model)] == ["ok", "ok"]
    old, new = tokens.issued
    assert list(map(find_issued, world.requests)) == [old, new, new]


@pytest.mark.parametrize(("status", "requests"), [(401, 2), (403, 1)])
@pytest.mark.parametrize("cloud", CLOUDS)
async def test_a_lasting_refusal_is_final_and_shows_no_token(build, world, cloud, status, requests):
    def echo(seen):
        sent = [(each.headers["authorization"], find_issued(each)) for each in world.requests]
        return refuses(status, " ".join(part for pair in sent for part in pair))

    world.always = echo
    fault = await fault_of(*build(cloud))
    assert (fault.retryable, len(world.requests)) == (False, requests)
    assert set(str(fault).partition(": ")[2].split()) == {"Bearer", "[redacted]"}


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("cloud", CLOUDS)
async def test_a_failing_token_endpoint_is_an_outage(build, world, tokens, cloud, status):
    [model], tokens.status = build(cloud), status
    fault = await fault_of(model)
    assert (fault.kind, fault.status, len(tokens.asked)) == ("outage", status, 1)
    tokens.status = 200
    world.script(says("ok"))
    assert await ask(model) == "ok"


@pytest.mark.parametrize("cloud", CLOUDS)
async def test_a_closed_token_endpoint_is_unreachable(
    build, tokens, set_variables, tmp_path, cloud
):
    set_variables(tokens.environment(tmp_path, f"http://127.0.0.1:{free_port()}"))
    fault = await fault_of(*build(cloud))
    assert (fault.kind, fault.retryable) == ("unreachable", True)


@pytest.mark.parametrize("cloud", CLOUDS)
async def test_refused_credentials_are_final_and_say_why(build, tokens, caplog, cloud):
    secrets = ["identity-header-secret", "e" * 60]
    tokens.status, tokens.complaint = 400, f"This identity is disabled: {' '.join(secrets)}"
    fault = await fault_of(*build(cloud))
    assert (fault.retryable, "This identity is disabled" in str(fault)) == (False, True)
    assert not [secret for secret in secrets if secret in f"{fault} {caplog.text}"]


@pytest.mark.parametrize(
    ("cloud", "variables", "remedy"),
    [
        ("aws", {"AWS_WEB_IDENTITY_TOKEN_FILE": None}, "AWS_ACCESS_KEY_ID"),
        ("google", {"GOOGLE_APPLICATION_CREDENTIALS": "absent.json"}, "absent.json was not found"),
        ("azure", {"AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential"}, "AZURE_CLIENT_SECRET"),
        ({"cloud": "aws", "profile": "absent"}, {}, "profile (absent) could not be found"),
        ("aws", {"AWS_REGION": None}, "Set `region`"),
    ],
)
async def test_missing_credentials_are_final(build, world, set_variables, cloud, variables, remedy):
    set_variables(variables)
    fault = await fault_of(*build(cloud))
    assert (fault.retryable, fault.kind, world.requests) == (False, None, [])
    assert remedy in str(fault)


async def test_a_container_role_gives_tokens_and_may_be_down(
    build, world, tokens, set_variables, monkeypatch
):
    monkeypatch.setattr("botocore.utils.ContainerMetadataFetcher.SLEEP_TIME", 0)
    variable = "AWS_CONTAINER_CREDENTIALS_FULL_URI"
    set_variables({"AWS_WEB_IDENTITY_TOKEN_FILE": None})
    set_variables({variable: f"http://127.0.0.1:{free_port()}/container"})
    [model], tokens.status = build("aws"), 503
    assert (await fault_of(model)).kind == "unreachable"
    set_variables({variable: f"{tokens.url}/container"})
    assert (await fault_of(model)).kind == "outage"
    tokens.status = 200
    world.script(says("ok"))
    assert (await ask(model), [find_issued(*world.requests)]) == ("ok", tokens.issued)


@pytest.mark.parametrize(
    ("kind", "proof"),
    [
        ("EnvironmentCredential", "client_secret"),
        ("WorkloadIdentityCredential", "client_assertion"),
    ],
)
async def test_entra_gives_tokens_and_may_be_down_or_refuse(
    build, world, set_variables, tmp_path, kind, proof
):
    with closing(TokenEndpoints(tmp_path)) as entra:
        variables = {
            "AZURE_TOKEN_CREDENTIALS": kind,
            "AZURE_AUTHORITY_HOST": entra.url,
            "AZURE_TENANT_ID": "adfs",  # for any other, the library asks Microsoft about the host
            "AZURE_CLIENT_ID": "agent",
            "AZURE_CLIENT_SECRET": "a-web-identity",
            "AZURE_FEDERATED_TOKEN_FILE": str(tmp_path / "web-identity"),
            "REQUESTS_CA_BUNDLE": str(entra.certificate),
        }
        set_variables(variables)
        [model], entra.status = build("azure"), 503
        assert (await fault_of(model)).kind == "outage"
        entra.status = 401
        fault = await fault_of(model)
        assert (fault.retryable, entra.complaint in str(fault)) == (False, True)
        entra.status = 200
        world.script(says("ok"))
        assert (await ask(model), [find_issued(*world.requests)]) == ("ok", entra.issued)
        assert entra.asked[-1][proof] == "a-web-identity"


def test_a_profile_and_a_region_say_how_a_token_is_signed(tmp_path):
    keys = "aws_access_key_id = AKIASHOP\naws_secret_access_key = aws-secret"
    (tmp_path / "aws-credentials").write_text(f"[shop]\n{keys}")
    token = fetch_token(CloudCredentials(cloud="aws", profile="shop", region="eu-west-1"))
    key, _, region, service, _ = read_bedrock_token(token.value)["X-Amz-Credential"].split("/")
    assert (key, region, service) == ("AKIASHOP", "eu-west-1", "bedrock")


@pytest.mark.parametrize(
    ("credentials", "asked"),
    [
        ("google", {"scope": "https://www.googleapis.com/auth/cloud-platform"}),
        ({"cloud": "google", "scope": "narrow"}, {"scope": "narrow"}),
        ("azure", {"resource": "https://cognitiveservices.azure.com"}),
        ({"cloud": "azure", "scope": "api://gateway/.default"}, {"resource": "api://gateway"}),
        ({"cloud": "azure", "client_id": "an-identity"}, {"client_id": "an-identity"}),
    ],
)
async def test_the_token_endpoint_is_asked_as_configured(build, world, tokens, credentials, asked):
    world.script(says("ok"))
    await ask(*build(credentials))
    assert asked.items() <= tokens.asked[0].items()


@pytest.mark.parametrize(
    ("cloud", "base_url", "implied"),
    [
        ("aws", "https://bedrock-mantle.eu-west-1.api.aws/anthropic", "eu-west-1"),
        ("aws", "https://vpce-1.bedrock-runtime.us-gov-west-1.vpce.amazonaws.com", "us-gov-west-1"),
        ("aws", "https://gateway.example/v1", None),
        ("azure", "https://gateway.example/anthropic", "https://ai.azure.com/.default"),
        ("azure", "https://a.services.ai.azure.com/openai/v1", "https://ai.azure.com/.default"),
    ],
)
def test_an_address_implies_a_region_or_a_scope(cloud, base_url, implied):
    config = read_as(ModelConfig, {"credentials": cloud, "base_url": base_url, "model": "m"})
    credentials = with_defaults(config.credentials, config)
    assert (credentials.region or credentials.scope) == implied


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"api_key": "k"}, "only one"),
        ({"key_pool": "p"}, "only one"),
        ({"provider": "local", "base_url": None}, "a local model has no credentials"),
        ({"base_url": None}, "need a base_url"),
        ({"model": None}, "and a model"),
        ({"headers": {"Authorization": "Bearer k"}}, "would hide credentials"),
        ({"base_url": "https://me:k@gateway.example"}, "would hide credentials"),
        ({"base_url": "https://bedrock-runtime.us-east-1.amazonaws.com"}, "bedrock-mantle"),
        ({"credentials": "gcp"}, "'aws', 'google' or 'azure'"),
        ({"credentials": {"cloud": "google", "region": "eu"}}, "takes scope, but not region"),
        ({"credentials": {"cloud": "aws", "regoin": "eu"}}, "regoin"),
    ],
)
def test_what_could_not_be_honoured_is_refused(settings, problem):
    alias = {"credentials": "aws", "base_url": "https://gateway.example/v1", "model": "m"}
    with pytest.raises(Invalid, match=problem):
        read_as(ModelConfig, alias | settings)


@pytest.mark.parametrize(
    ("cloud", "module"),
    [("aws", "botocore"), ("google", "google.auth"), ("azure", "azure.identity")],
)
async def test_a_missing_extra_stops_the_start(build, monkeypatch, cloud, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(StartupError, match=rf"models.m0.credentials.* pip install '.\[{cloud}\]'"):
        build(cloud)

"""The doctor before simulated hosts."""

import pytest
from typer.testing import CliRunner

from tests.support.gateway import answer
from tests.support.processes import HOST, free_port
from warmlane import config
from warmlane.cli import app
from warmlane.doctor.evidence import Evidence, Pair, Probe
from warmlane.doctor.run import diagnose
from warmlane.sim import presets

TENANTS = '[tenants.a]\nkey_env = "KEY_A"\n[tenants.b]\nkey_env = "KEY_B"\n'
KEY = 'api_key_env = "HOST_KEY"'


@pytest.fixture(autouse=True)
def keys(monkeypatch):
    for name in ("KEY_A", "KEY_B", "HOST_KEY"):
        monkeypatch.setenv(name, f"secret-{name}")


def table(name, provider, url, more=""):
    return f'[upstreams.{name}]\nprovider = "{provider}"\nurl = "{url}"\n{more}\n'


async def checks_of(provider, url, more="", **options):
    diagnosis = await diagnose(config.parse(table("u", provider, url, more)), **options)
    assert "secret-" not in repr(diagnosis)
    checks = {check.name: check for check in diagnosis.setup + diagnosis.upstreams[0].checks}
    assert diagnosis.ok == all(check.status != "fail" for check in checks.values())
    return checks


@pytest.fixture
def examine(serve):
    async def run(provider, host, more="", **options):
        (url,) = await serve(host)
        return await checks_of(provider, url, more, **options)

    return run


def statuses(checks, *names):
    return [checks[name].status for name in names]


async def test_a_sound_engine(examine):
    checks = await examine("vllm", presets.vllm(), TENANTS)
    assert (
        statuses(checks, "reachability", "credentials", "caching", "hit_reporting", "isolation") == ["ok"] * 5
    )


@pytest.mark.parametrize(
    ("provider", "flag"),
    [
        ("vllm", "--enable-prefix-caching"),
        ("sglang", "--disable-radix-cache"),
        ("trtllm", "enable_block_reuse"),
    ],
)
async def test_caching_switched_off(examine, monkeypatch, provider, flag):
    monkeypatch.setattr("warmlane.doctor.evidence.FAST", 0)  # no chance hit by latency
    checks = await examine(provider, presets.vllm(hit_share=0))
    assert statuses(checks, "caching", "hit_reporting", "isolation") == ["fail", "skip", "skip"]
    assert flag in checks["caching"].fix


async def test_blocks_longer_than_the_small_probes(examine):
    assert (await examine("vllm", presets.vllm(block=2560)))["caching"].status == "ok"


@pytest.mark.parametrize(("more", "status"), [("", "warn"), (TENANTS, "fail")])
async def test_a_salt_that_is_ignored(examine, more, status):
    check = (await examine("vllm", presets.llamacpp(), more))["isolation"]
    assert check.status == status
    assert "ignores cache_salt" in check.detail


async def test_a_salt_that_is_refused(examine):
    checks = await examine("vllm", presets.llamacpp(strict=True), TENANTS)
    assert statuses(checks, "caching", "isolation") == ["ok", "fail"]


@pytest.mark.parametrize(
    ("more", "status"), [("", "note"), (TENANTS, "fail"), (TENANTS + "upstreams = []", "note")]
)
async def test_an_engine_with_no_salt(examine, more, status):
    check = (await examine("llamacpp", presets.llamacpp(), more))["isolation"]
    assert check.status == status
    assert "cannot isolate tenants" in check.detail


async def test_a_paid_host_is_probed_only_when_asked(examine):
    host, model = presets.anthropic(api_key="secret-HOST_KEY"), "claude-sonnet-4-6"
    checks = await examine("anthropic", host, KEY, model=model)
    assert statuses(checks, "credentials", "caching", "prices") == ["ok", "skip", "ok"]
    assert (await examine("anthropic", host, KEY, probe=True))["caching"].fix == "Name one with --model."
    assert host.totals().cost_usd == 0
    checks = await examine("anthropic", host, KEY, model=model, probe=True)
    assert statuses(checks, "caching", "hit_reporting") == ["ok", "ok"]


@pytest.mark.parametrize(
    ("more", "status"), [(KEY, "fail"), ('api_key_env = "UNSET_KEY"', "fail"), ("", "note")]
)
async def test_keys_that_do_not_work(examine, more, status):
    checks = await examine("vllm", presets.vllm(api_key="other"), more)
    assert statuses(checks, "reachability", "credentials", "caching") == ["ok", status, "skip"]


async def test_a_public_model_list_proves_no_key(scripted):
    host = await scripted()
    checks = await checks_of("openai-compatible", host.url, KEY)
    assert statuses(checks, "credentials", "prices") == ["skip", "warn"]
    assert {request.method for request in host.seen} == {"GET"}


@pytest.mark.parametrize("status", [307, 404, 503])
async def test_the_wrong_kind_of_answer(scripted, status):
    host = await scripted(answer({}, status, {"Location": "/v1/models"}))
    assert (await checks_of("vllm", host.url))["reachability"].status == "fail"
    assert len(host.seen) == 1


@pytest.mark.parametrize(("mixed", "status"), [(True, "ok"), (False, "warn")])
async def test_sglang_settings(scripted, mixed, status):
    host = await scripted()
    host.usual = answer(
        {"enable_mixed_chunk": mixed, "chunked_prefill_size": 2048, "max_total_num_tokens": 9}
    )
    checks = await checks_of("sglang", host.url)
    assert statuses(checks, "interleaving", "capacity", "load") == [status, "ok", "warn"]
    assert "--enable-metrics" in checks["load"].fix


async def test_tenants_with_one_key_would_stop_the_gateway(serve, monkeypatch):
    monkeypatch.setenv("SHARED_KEY", "k")
    toml = 'tenants = { a.key_env = "SHARED_KEY", b.key_env = "SHARED_KEY" }\n'
    diagnosis = await diagnose(config.parse(toml + table("a", "vllm", *await serve(presets.vllm()))))
    assert not diagnosis.ok and "have the same key" in diagnosis.setup[0].detail


async def test_mistakes_in_the_configuration(serve):
    a, b, c = await serve(presets.vllm(), presets.reseller(api_key="k"), presets.vllm())
    toml = table("a", "vllm", a, KEY) + table("b", "openai-compatible", b) + table("c", "vllm", c)
    toml += '[server]\nhost = "0.0.0.0"\nadmin_key_env = "UNSET_KEY"\n'
    toml += '[models.m]\ntargets = [{ upstream = "a", model = "own" }, "b"]'
    diagnosis = await diagnose(config.parse(toml), model="m")
    assert [check.name for check in diagnosis.setup] == ["start_up", "start_up", "forwarding", "routes"]
    assert "UNSET_KEY" in diagnosis.setup[0].detail and "anyone who can reach" in diagnosis.setup[1].detail
    assert [each.model for each in diagnosis.upstreams] == ["own", "m", "sim"]
    first, second = ({check.name: check.status for check in each.checks} for each in diagnosis.upstreams[:2])
    assert (first["models"], second["credentials"]) == ("warn", "fail")


@pytest.mark.parametrize(
    ("cold", "warm", "basis", "missed"),
    [(600, 30, "counter", False), (600, 600, None, True), (600, 5000, None, False), (0, 0, None, False)],
)
def test_a_counter_counts_only_when_it_is_live_and_ours(cold, warm, basis, missed):
    pair = Pair(*(Probe(tokens=600, ttft_s=1, read_tokens=None, computed_tokens=n) for n in (cold, warm)))
    assert (pair.basis, pair.missed) == (basis, missed)


@pytest.mark.parametrize(("cold_times", "basis"), [((9, 1, 1), None), ((9, 3, 4), "latency")])
def test_loading_a_model_is_no_sign_of_a_cache(cold_times, basis):
    def probe(seconds):
        return Probe(tokens=600, ttft_s=seconds, read_tokens=None, computed_tokens=None)

    assert Evidence([Pair(probe(cold), probe(1)) for cold in cold_times]).basis == basis


def test_exit_statuses():
    assert CliRunner().invoke(app, ["doctor"]).exit_code == 2
    down = CliRunner().invoke(app, ["doctor", "--upstream", f"vllm=http://{HOST}:{free_port()}"])
    assert down.exit_code == 1
    assert "could not be reached" in down.output

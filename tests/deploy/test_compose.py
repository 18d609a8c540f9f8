"""compose.yaml as Compose itself reads it, and its gateways and Valkey run outside containers."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from tests.support import processes, servers
from tests.support.background import eventually, fetch, simulated
from tests.support.deploy_tools import output_of, program
from tests.support.gateway import CHAT, chat, words
from tests.support.needs import missing
from warmlane import config
from warmlane.gateway.guard import Guard
from warmlane.sim import presets

ROOT = Path(__file__).parents[2]
GATEWAYS = ("gateway-1", "gateway-2")
PROVIDER_KEY = {"OPENAI_API_KEY": "sk-test"}
SCRAPE = yaml.safe_load((ROOT / "deploy/prometheus/prometheus.yml").read_text())["scrape_configs"][0]


@pytest.fixture(scope="module")
def secrets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secrets")
    output_of("make", "--file", ROOT / "Makefile", f"PYTHON={sys.executable}", ".env", cwd=folder)
    assert (folder / ".env").stat().st_mode & 0o077 == 0
    return dict(line.split("=") for line in (folder / ".env").read_text().splitlines())


def read_compose(env):
    """`config` needs no Docker engine. The developer's own .env is left out."""
    command = [program("docker-compose"), "--env-file", os.devnull, "config", "--format", "json"]
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)


@pytest.fixture(scope="module")
def services(secrets):
    done = read_compose(secrets | PROVIDER_KEY)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


def on_host(service, path):
    """The file that a container would see at that path."""
    [mount] = [each for each in service["volumes"] if Path(path).is_relative_to(each["target"])]
    return Path(mount["source"], Path(path).relative_to(mount["target"]))


def test_no_secret_has_a_default(secrets):
    assert len(set(secrets.values())) == len(secrets) > 0
    for name in (everything := secrets | PROVIDER_KEY):
        done = read_compose({other: value for other, value in everything.items() if other != name})
        assert done.returncode and name in done.stderr


def test_ports_are_on_loopback_and_the_stores_have_none(services):
    addresses = {name: {port["host_ip"] for port in each.get("ports", ())} for name, each in services.items()}
    assert {name for name, each in addresses.items() if not each} == {"valkey", "postgres"}
    assert set.union(*addresses.values()) == {"127.0.0.1"}


def test_monitoring_finds_its_files_and_its_targets(services):
    assert SCRAPE["static_configs"] == [{"targets": [f"{name}:8787" for name in GATEWAYS]}]
    prometheus, grafana = services["prometheus"], services["grafana"]
    assert SCRAPE["authorization"]["credentials_file"] == prometheus["secrets"][0]["target"]
    assert on_host(prometheus, "/etc/prometheus/prometheus.yml").is_file()
    [source] = on_host(grafana, "/etc/grafana/provisioning/datasources").glob("*.yml")
    url = urlsplit(yaml.safe_load(source.read_text())["datasources"][0]["url"])
    assert services[url.hostname]["ports"][0]["target"] == url.port
    [provider] = on_host(grafana, "/etc/grafana/provisioning/dashboards").glob("*.yml")
    folder = yaml.safe_load(provider.read_text())["providers"][0]["options"]["path"]
    assert on_host(grafana, f"{folder}/warmlane.json").is_file()


def test_a_gateway_may_listen_beyond_loopback_and_has_time_to_drain(services, monkeypatch):
    gateway = services["gateway-1"]
    settings = config.load(on_host(gateway, gateway["command"][-1]))
    for name, value in gateway["environment"].items():
        monkeypatch.setenv(name, value)
    Guard(settings)  # raises where keys would lie open
    assert settings.server.host == "0.0.0.0"
    assert settings.server.unready_s + settings.server.drain_s < int(gateway["stop_grace_period"].rstrip("s"))


def test_the_gateways_act_as_one(services, secrets, tmp_path):
    if reason := servers.why_unavailable():
        missing(reason)

    def from_compose(words, port):
        return [servers.PROGRAMS / words[0], *(str(port) if w in ("6379", "5432") else w for w in words[1:])]

    class Valkey(servers.Valkey):
        def command(self):
            command = from_compose(services["valkey"]["command"], self.port)
            return [*command, "--bind", processes.HOST, "--port", str(self.port)]

        def probe(self):
            env = [f"{name}={value}" for name, value in services["valkey"]["environment"].items()]
            return ["env", *env, *from_compose(services["valkey"]["healthcheck"]["test"][1:], self.port)]

    with ExitStack() as stack:
        valkey = stack.enter_context(servers.running(Valkey))
        postgres = stack.enter_context(servers.running(servers.Postgres))
        output_of(*from_compose(services["postgres"]["healthcheck"]["test"][1:], postgres.port))
        addresses = {
            "valkey:6379": f"{processes.HOST}:{valkey.port}",
            "postgres:5432/warmlane": postgres.new_database().partition("@")[2],
        }
        [provider] = stack.enter_context(simulated(host := presets.openai_old(api_key="sk-test")))

        def start(name):
            *command, path = services[name]["command"]
            shutil.copy(on_host(services[name], path), own := tmp_path / f"{name}.toml")
            own.write_text(f'{own.read_text()}\n[providers.openai]\nurl = "{provider}"\n')
            env = services[name]["environment"] | {"XDG_DATA_HOME": str(tmp_path / name)}
            for inside, outside in addresses.items():
                env = {variable: value.replace(inside, outside) for variable, value in env.items()}
            port = processes.free_port()
            command = [*processes.WARMLANE, *command, own, "--host", processes.HOST, "--port", port]
            return stack.enter_context(processes.running(command, port, "/readyz", env=env)).url

        urls = {name: start(name) for name in GATEWAYS}

        def page(name, path, **options):
            options = {"key": secrets["WARMLANE_ADMIN_KEY"], "headers": {"Host": f"{name}:8787"}} | options
            return fetch(urls[name] + path, **options)

        body = chat("Why?", system=words(3000), model="gpt-5")
        for name, url in urls.items():
            eventually(lambda name=name: "\nwarmlane_gateways 2" in page(name, "/metrics"))
            page(name, "/metrics", key=secrets["APP_KEY"], status=401)
            fetch(url + CHAT, body, status=401)
            fetch(url + CHAT, body, key=secrets["APP_KEY"])
        assert host.calls[-1].usage.read > 2000
        eventually(
            lambda: (
                processes.report(f"postgresql://warmlane@{addresses['postgres:5432/warmlane']}")["totals"][
                    "requests"
                ]
                == 2
            )
        )
        assert "gpt-5" in page("gateway-2", "/dashboard")

"""The alert rules and the Grafana dashboard, against promtool and a Prometheus that scrapes a gateway."""

import json
import re
import shutil
from collections import defaultdict
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread
from typing import get_args
from urllib.parse import urlencode

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support import processes
from tests.support.background import eventually, fetch, simulated
from tests.support.deploy_tools import output_of, program
from tests.support.gateway import CHAT, chat, words
from warmlane.core.attempt import Result
from warmlane.sim import presets

ROOT = Path(__file__).parents[2]
RULES_FILE, UNIT_TESTS = ROOT / "deploy/prometheus/alerts.yml", Path(__file__).with_name("alerts_test.yml")
RULES = [rule for group in yaml.safe_load(RULES_FILE.read_text())["groups"] for rule in group["rules"]]
DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboards/warmlane.json").read_text())
TARGETS = [target for panel in DASHBOARD["panels"] for target in panel.get("targets", ())]
VARIABLES = {each["name"]: each for each in DASHBOARD["templating"]["list"] if each["type"] == "query"}
SELECTOR = re.compile(r"\b((?:warmlane|process)_\w+|up)\b(?:\{(.*?)\})?")
ENV = {"ADMIN_KEY": "admin-key", "TEAM_KEY": "team-key"}
CONFIG = """
server.admin_key_env = "ADMIN_KEY"
tenants.team.key_env = "TEAM_KEY"
upstreams.gpu = {{ provider = "vllm", url = "{engine}" }}
models.m.targets = ["reseller"]

[upstreams.reseller]
provider = "openai-compatible"
url = "{reseller}"
prices = {{ input = 1, cache_read = 0.1, output = 3 }}
"""


def as_sent(expression):
    """What Grafana would ask Prometheus, with every variable at `All`."""
    return re.sub(
        r"\$(\w+)",
        lambda found: "1m" if found[1] in ("__range", "__rate_interval") else VARIABLES[found[1]]["allValue"],
        expression,
    )


class Engine(BaseHTTPRequestHandler):
    """States the size of its cache, as vLLM does."""

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'vllm:cache_config_info{block_size="16",num_gpu_blocks="1000"} 1\n')

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    """Two workers, whose traffic has given every metric a sample."""
    program("promtool")
    with ExitStack() as stack:
        engine = stack.enter_context(HTTPServer((processes.HOST, 0), Engine))
        Thread(target=engine.serve_forever).start()
        stack.callback(engine.shutdown)
        [reseller] = stack.enter_context(simulated(presets.reseller(discounts=False)))
        config = tmp_path_factory.mktemp("monitored") / "warmlane.toml"
        config.write_text(
            CONFIG.format(engine=f"http://{processes.HOST}:{engine.server_port}", reseller=reseller)
        )
        url = stack.enter_context(processes.serve("--config", config, "--workers", 2, env=ENV)).url

        def has_everything():
            send_traffic(url)
            page = fetch(f"{url}/metrics", key="admin-key")
            return "\nwarmlane_alert{" in page and "\nwarmlane_cache_tokens{" in page

        eventually(has_everything)
        yield url


def send_traffic(url):
    body = chat("Why?", system=words(3000), stream=True)
    for sent in (body, body, chat("Why?", system=words(3000, seed=1))):
        fetch(url + CHAT, sent, key="team-key")
    fetch(url + CHAT, body, key="wrong", status=401)


@pytest.fixture(scope="module")
def page(gateway):
    return fetch(f"{gateway}/metrics", key="admin-key")


@pytest.fixture(scope="module")
def labels_of(page):
    """By metric, with those that Prometheus adds."""
    labels = defaultdict(set)
    for family in text_string_to_metric_families(page + "up 1\n"):
        for sample in family.samples:
            labels[sample.name] |= {"job", "instance", *sample.labels}
    return dict(labels)


def test_the_rules_are_valid():
    output_of(program("promtool"), "check", "rules", RULES_FILE)


def test_every_alert_is_seen_to_fire_and_to_stay_quiet():
    output_of(program("promtool"), "test", "rules", UNIT_TESTS)
    cases = [
        case for test in yaml.safe_load(UNIT_TESTS.read_text())["tests"] for case in test["alert_rule_test"]
    ]
    seen = {(case["alertname"], "exp_alerts" in case) for case in cases}
    assert seen == {(rule["alert"], fires) for rule in RULES for fires in (True, False)}


def test_the_manual_lists_every_alert():
    table = (ROOT / "docs/deploy.md").read_text().partition("| Alert")[2].partition("\n\n")[0]
    listed = {("Warmlane" + name, bool(bold)) for bold, name in re.findall(r"^\| (\**)`(\w+)`", table, re.M)}
    assert listed == {(rule["alert"], rule["labels"]["severity"] == "critical") for rule in RULES}


def test_the_dashboards_queries_parse(tmp_path):
    rules = [{"record": f"query{n}", "expr": as_sent(target["expr"])} for n, target in enumerate(TARGETS)]
    (path := tmp_path / "rules.yml").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))
    assert f"{len(TARGETS)} rules found" in output_of(program("promtool"), "check", "rules", path)


def test_the_page_follows_the_conventions(page):
    output_of(program("promtool"), "check", "metrics", input=page)


def test_every_metric_and_label_in_use_is_on_the_page(labels_of):
    uses = [
        (target["expr"], re.findall(r"\{\{(\w+)}}", target.get("legendFormat", ""))) for target in TARGETS
    ]
    uses += [(rule["expr"], re.findall(r"\$labels\.(\w+)", str(rule["annotations"]))) for rule in RULES]
    uses += [(each["query"], re.findall(r"(\w+)\)$", each["query"])) for each in VARIABLES.values()]
    for expression, shown in uses:
        grouped = [name for names in re.findall(r"by \((.*?)\)", expression) for name in names.split(", ")]
        assert not grouped or set(shown) <= set(grouped), expression
        selectors = SELECTOR.findall(expression)
        assert selectors, expression
        for metric, matchers in selectors:
            assert metric in labels_of, expression
            assert {*shown, *grouped, *re.findall(r'(\w+)[=!]~?"', matchers)} <= labels_of[metric], expression


def test_every_label_value_in_use_is_one_that_the_gateway_gives():
    text = " ".join(each["expr"] for each in (*RULES, *TARGETS))
    source = "".join(path.read_text() for path in (ROOT / "src/warmlane/gateway").rglob("*.py"))

    def values(label):
        return {value for each in re.findall(rf'{label}=~?"(.*?)"', text) for value in each.split("|")}

    assert values("result") == set(get_args(Result))
    assert {code for code in values("code") if f'"{code}"' in source} == values("code") != set()


def test_prometheus_loads_the_rules_and_has_an_answer_for_every_panel(gateway, tmp_path):
    shutil.copytree(RULES_FILE.parent, tmp_path, dirs_exist_ok=True)
    (tmp_path / "key").write_text("admin-key")
    config = yaml.safe_load((tmp_path / "prometheus.yml").read_text())
    config["global"]["scrape_interval"] = "1s"
    [job] = config["scrape_configs"]
    job["authorization"]["credentials_file"] = "key"
    job["static_configs"] = [{"targets": [gateway.removeprefix("http://")]}]
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    port = processes.free_port()
    command = [
        program("prometheus"),
        *("--config.file", tmp_path / "prometheus.yml", "--storage.tsdb.path", tmp_path / "data"),
        *("--web.listen-address", f"{processes.HOST}:{port}"),
    ]
    with processes.running(command, port, "/-/ready") as prometheus:

        def ask(path, **query):
            return json.loads(fetch(f"{prometheus.url}/api/v1/{path}?{urlencode(query)}"))["data"]

        def unanswered():
            answers = {each["expr"]: ask("query", query=as_sent(each["expr"]))["result"] for each in TARGETS}
            return [query for query, series in answers.items() if all(s["value"][1] == "NaN" for s in series)]

        eventually(
            lambda: send_traffic(gateway) or ask("query", query="count_over_time(up[1m]) > 2")["result"]
        )
        assert unanswered() == []
        assert sum(len(group["rules"]) for group in ask("rules")["groups"]) == len(RULES)


def test_panels_have_their_own_ids_and_do_not_overlap():
    panels = DASHBOARD["panels"]
    cells = [
        (place["x"] + x, place["y"] + y)
        for place in (panel["gridPos"] for panel in panels)
        for x in range(place["w"])
        for y in range(place["h"])
    ]
    assert len(set(cells)) == len(cells) and max(x for x, _ in cells) < 24
    assert len({panel["id"] for panel in panels}) == len(panels)

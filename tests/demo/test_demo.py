import json

from aiohttp import ClientSession
from typer.testing import CliRunner

from warmlane.cli import app
from warmlane.demo.workday import after_a_day
from warmlane.ledger import Selection, read_report


def test_the_gateway_beats_scatter_in_both_stories():
    result = json.loads(CliRunner().invoke(app, ["demo", "--json"]).stdout)
    replicas, router = result["replicas"], result["router"]
    assert replicas["warmlane"]["cost_usd"] < 0.7 * replicas["scatter"]["cost_usd"]
    assert min(replicas["warmlane"]["requests_by_host"]) > 0
    assert all(call["read_tokens"] for call in router["warmlane"][1:])
    assert not all(call["read_tokens"] for call in router["scatter"][1:])


def test_it_says_what_is_simulated():
    done = CliRunner().invoke(app, ["demo"])
    assert done.exit_code == 0
    assert "Hosts, prices and times are simulated" in done.stdout


async def test_the_day_shows_its_own_faults_and_no_others():
    async with ClientSession() as http, after_a_day(http, 0) as gateway:
        misses = read_report(str(gateway.services.ledger.location), Selection()).misses
        alerts = {alert.kind for alert in gateway.services.alerts.active}
    changes = {loss.cause: {place.change for place in loss.places} for loss in misses if loss.lost_usd}
    assert changes.keys() == {"system_changed", "tools_changed", "expired"}
    assert changes["tools_changed"] == {"reordered_tools"}
    assert alerts == {"hit_rate_drop", "host_not_delivering", "idle_rental"}

import pytest
from typer.testing import CliRunner

from warmlane import config
from warmlane.cli import app

UPSTREAM = '[upstreams.a]\nprovider = "vllm"\nurl = "http://127.0.0.1:1"\n'


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[server", "not valid TOML"),
        ("[server]\nprot = 1", "server: unknown key `prot`; did you mean `port`?"),
        ('[routing]\nprefer = "price"', "use one of cost, latency"),
        ('[caching]\nrepairs = ["all"]', "use one of split_volatile, tool_order"),
        ("[routing]\ndeadline_s = -1", "routing.deadline_s"),
        (UPSTREAM.replace("vllm", "vlm"), "upstreams.a"),
        (UPSTREAM.replace("http://", ""), "must look like http://HOST:PORT"),
        (UPSTREAM + 'api_key_env = "NOT_SET_ANYWHERE"', "NOT_SET_ANYWHERE is not set"),
        (UPSTREAM + '[models.qwen2.5]\ntargets = ["a"]', "in quotes"),
        (UPSTREAM + '[models.m]\ntargets = ["b"]', "there is no [upstreams.b]"),
    ],
)
def test_a_bad_file_stops_start_up_and_names_the_cause(tmp_path, text, cause):
    (path := tmp_path / "warmlane.toml").write_text(text)
    result = CliRunner().invoke(
        app, ["serve", "--config", str(path), "--ledger", str(tmp_path / "ledger.db")]
    )
    assert result.exit_code == 2
    assert cause in result.stderr


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    (path := tmp_path / "warmlane.toml").write_text(UPSTREAM, encoding="utf-8-sig", newline="\r\n")
    assert config.load(path) == config.parse(UPSTREAM)

"""From a command to what must be started: a gateway's configuration, and the client's new command."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from warmlane.config import Config
from warmlane.launch import aider, claude_code, codex, opencode, sdk
from warmlane.launch.lanes import GATEWAY, Lanes
from warmlane.launch.proxies import loopback_bypass, proxy_settings
from warmlane.launch.start import Start
from warmlane.launch.wrappers import find_client, without_env

_CLIENTS = {  # by the names of their programs and of their packages
    "claude": claude_code.plan,
    "claude-code": claude_code.plan,
    "codex": codex.plan,
    "opencode": opencode.plan,
    "opencode-ai": opencode.plan,
    "aider": aider.plan,
    "aider-chat": aider.plan,
}


@dataclass(frozen=True)
class Launch:
    config: Config
    gateway_env: Mapping[str, str]  # the proxy that the client would have used
    notes: Sequence[str]
    _command: Sequence[str]
    _env: Mapping[str, str]

    def command(self, gateway_url: str) -> list[str]:
        return [word.replace(GATEWAY, gateway_url) for word in self._command]

    def env(self, gateway_url: str) -> dict[str, str]:
        return {name: value.replace(GATEWAY, gateway_url) for name, value in self._env.items()}


def plan_launch(
    command: Sequence[str], env: Mapping[str, str], cwd: Path, config: Config, root: Path = Path("/")
) -> Launch:
    """Raises InputError where the host that the client would have called is unknown."""
    command, env = without_env(command, env)
    name, at = find_client(command)
    if name not in _CLIENTS:
        at = 1  # a runner's own options may name a .env file
    lanes = Lanes(config)
    changes = _CLIENTS.get(name, sdk.plan)(Start(command[at:], env, cwd, root), lanes)
    whole_env = {**env, **changes.own_env}
    return Launch(
        lanes.config(),
        proxy_settings(whole_env),
        changes.notes,
        [*command[:at], *changes.arguments],
        {**env, **loopback_bypass(whole_env), **changes.env},
    )

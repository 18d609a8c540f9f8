"""Strict simulated LLM hosts. They share no code with the gateway, so they can prove it wrong.

Over HTTP:

    clock = Clock()
    host = presets.anthropic(api_key="k", clock=clock)  # any `Host` field is a keyword
    async with serve(host) as url:                      # an origin, with no `/v1`
        ...                                             # point an SDK or the gateway at it
        clock.advance(301)                              # five-minute entries are now gone
        host.hit_share = 0.5                            # any setting may change while it runs
        host.fail(429, times=2, retry_after=3)          # or "reset", "cut", "error_event", "stall"
    host.calls[-1].usage.read                           # the truth, whatever the reply claimed
    host.totals().cost_usd                              # rent included

Without JSON or sockets, for long traces:

    prompt = Prompt.of(block_ids, 64, marks=[Mark(len(block_ids) - 1, "1h")])
    result = host.run(prompt, now=12.5, output=200)     # usage, cost_usd, first_byte_s

Ids must differ between accounts and models. Each block is one look-back position, unless `stops` names
the blocks that end a content block.

Behind a router:

    router = Router(models={"qwen/qwen3-32b": [Endpoint(presets.reseller(), "alpha/fp8", "Alpha")]})
    async with serve(router) as url:                    # paths start with `/api/v1`
        ...

`presets` has the real hosts, and `settings.Settings` lists every rule and switch. A bare `Host()` speaks
every format, for free, with an automatic cache. A token is four bytes of content.
"""

from warmlane.sim import presets
from warmlane.sim.billing import Prices, Totals
from warmlane.sim.errors import Refused
from warmlane.sim.host import Host, Result
from warmlane.sim.prompt import Mark, Prompt, Usage
from warmlane.sim.router import Endpoint, Router
from warmlane.sim.server import serve, serve_all
from warmlane.sim.site import Call, Clock

__all__ = [
    "Call",
    "Clock",
    "Endpoint",
    "Host",
    "Mark",
    "Prices",
    "Prompt",
    "Refused",
    "Result",
    "Router",
    "Totals",
    "Usage",
    "presets",
    "serve",
    "serve_all",
]

"""What to do about each kind of miss."""

BY_CHANGE = {
    "clock_time": "A clock time changes here. Move it to the last user message, or keep only the date.",
    "uuid": "An id changes here with each request. Move it to the last user message, or leave it out.",
    "counter": "A number changes here with each request. Move it to the last user message.",
    "reordered_tools": 'The tools come in a new order. Sort them, or set repairs = ["tool_order"].',
    "reordered_keys": "The same JSON comes with its keys in a new order. Serialise it with sorted keys.",
    "added_tool": (
        "A tool was added. Send every tool from the first request, and limit them by tool_choice."
    ),
    "removed_tool": "A tool was removed. Keep the list whole, and limit it by tool_choice.",
    "compaction": (
        "The history was compacted, which costs one cold prompt. Compact less often if this adds up."
    ),
    "attribution": (
        "Claude Code's attribution line changes. Set CLAUDE_CODE_ATTRIBUTION_HEADER=0, or"
        ' repairs = ["drop_attribution"].'
    ),
    "long_pause": "The pause outlasted this host's longest lifetime. Compact before a long break.",
    "within_12h": (
        'The entry lapsed during a pause of under 12 hours. Use the 12h lifetime: "ttl": "12h", or'
        " max_lifetime_s = 43200. Its writes cost more, so it pays only if such pauses are common."
    ),
    "unmarkable_instructions": (
        "This host needs a marker, and `instructions` takes none. Send them as a developer message."
    ),
    "spread": "Nothing: the gateway started this conversation at another upstream, to share the load.",
    "failover": "The upstream that held the prefix failed, so another took over. Check its errors.",
    "spilled": (
        "Your own replicas were full, so a paid host took over. Add capacity, or raise spill_after_s."
    ),
    "cheapest": "Nothing: the gateway moved the conversation, as the rest of it should cost less here.",
    "fastest": "Nothing: the gateway moved the conversation, as the rest of it should be faster here.",
    "trial": "Nothing: the gateway gave a doubted host another try, within a small budget.",
    "model": "Each model has its own cache. Keep one model for the whole conversation.",
    "api_key": "Caches belong to an account. Keep one key for the whole conversation.",
    "prompt_cache_key": (
        "On this model each prompt_cache_key has its own cache. Keep it stable, or leave it out."
    ),
}
BY_CAUSE = {
    "first_seen": "Nothing: no earlier request had this prefix.",
    "too_short": "Nothing is cached below this model's minimum length. Move stable content to the front.",
    "no_marker": (
        "This host caches only up to a marker. Mark the end of the shared part, in a block of its own."
        " The gateway leaves out its own marker where, by the traffic so far, a write would not pay."
    ),
    "expired": (
        'The entry lapsed during a pause. Use the 1h lifetime ("ttl": "1h") if the host has one and such'
        " pauses are common, or set keep_alive_usd_per_day."
    ),
    "rerouted": (
        "The prefix was warm at another upstream. Check that one's errors and load, or pin the host."
    ),
    "concurrent": "It started before the first request had written the prefix. Send one, then the rest.",
    "tools_changed": "The tools changed, and they come first in the prompt. Keep them the same throughout.",
    "system_changed": (
        "The system prompt changed. Keep it fixed, and put what varies in the last user message."
    ),
    "history_changed": (
        "An earlier message was edited. Only append to the history, or trim it in rare, large steps."
    ),
    "settings_changed": (
        "This setting is part of the cached prefix. Keep it the same for the whole conversation."
    ),
    "upstream_missed": (
        "The prefix was intact and in time, but the host missed. Run `warmlane audit` on "
        "it; for your own engine, give it more cache memory."
    ),
    "unknown": (
        "The counts alone do not show why. Send requests through the gateway to a host that reports its hits."
    ),
}
OPT_IN = {
    "keep_alive": "keep_alive_usd_per_day",
    "rent": "rent_usd_per_day",
    **{name: f'repairs = ["{name}"]' for name in ("split_volatile", "tool_order", "drop_attribution")},
}


def fix_for(cause: str | None, change: str | None = None) -> str | None:
    return None if cause is None else BY_CHANGE.get(change or "") or BY_CAUSE[cause]

"""Points a client at a gateway for one run, without changing any of its files."""

from warmlane.launch.plan import Launch, plan_launch

__all__ = ["Launch", "plan_launch"]

"""The paths that a host answers. A handler turns a call into a reply, with no I/O."""

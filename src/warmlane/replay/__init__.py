"""A trace through the gateway's own decision code on a virtual clock, beside other routers' policies."""

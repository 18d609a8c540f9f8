"""Why a request missed: finding its nearest ancestor, and what differs between them."""

from msgspec import Struct


class Usage(Struct, gc=False):
    """A reply's own counts, normalised. None means that the host did not say, which is not zero."""

    input_tokens: int | None = None  # cached tokens included
    read_tokens: int | None = None
    write_tokens: int | None = None
    output_tokens: int | None = None  # reasoning included
    long_write_tokens: int = 0  # of the writes, those under the longer lifetime
    audio_input_tokens: int = 0  # of the input
    audio_read_tokens: int = 0  # of the reads
    audio_output_tokens: int = 0  # of the output
    stated_usd: float | None = None

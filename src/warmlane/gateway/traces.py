"""OpenTelemetry spans by the GenAI conventions. They are made from settled rows, so they hold no text."""

from collections.abc import Mapping

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from warmlane.core.attempt import Attempt
from warmlane.core.money import NANO_PER_USD
from warmlane.core.recent import Recent

OPERATIONS = {"completions": "text_completion", "gemini": "generate_content"}
PROVIDERS = {
    "azure": "azure.ai.openai",
    "gemini": "gcp.gemini",
    "vertex": "gcp.vertex_ai",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}
MAX_HEADER = 512


class Traces:
    """Where they go, and how many are sampled, is up to the SDK's own OTEL_* variables."""

    def __init__(self) -> None:
        resource = Resource.create({SERVICE_NAME: "warmlane"}).merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("warmlane")
        self._parents: Recent[str, dict[str, str]] = Recent(50_000)

    def begin(self, request_id: str, headers: Mapping[str, str]) -> None:
        if "traceparent" in headers:
            names = ("traceparent", "tracestate")
            self._parents.put(request_id, {name: headers.get(name, "")[:MAX_HEADER] for name in names})

    def observe(self, attempt: Attempt) -> None:
        if attempt.kind not in ("request", "ping"):
            return
        operation = OPERATIONS.get(attempt.format, "chat")
        span = self._tracer.start_span(
            f"{operation} {attempt.model}",
            TraceContextTextMapPropagator().extract(self._parents.get(attempt.request_id) or {}),
            SpanKind.CLIENT,
            {name: value for name, value in _attributes(attempt, operation).items() if value is not None},
            start_time=round(attempt.started_at * 1e9),
        )
        if attempt.result != "ok":
            span.set_attribute("error.type", attempt.error or str(attempt.status or attempt.result))
            span.set_status(StatusCode.ERROR)
        span.end(round((attempt.started_at + attempt.duration_s) * 1e9))

    def close(self) -> None:
        self._provider.shutdown()


def _attributes(attempt: Attempt, operation: str) -> dict[str, str | float | None]:
    cost = attempt.computed_nano_usd if attempt.billed_nano_usd is None else attempt.billed_nano_usd
    return {
        "gen_ai.operation.name": operation,
        "gen_ai.provider.name": PROVIDERS.get(attempt.provider, attempt.provider),
        "gen_ai.request.model": attempt.model,
        "gen_ai.request.stream": attempt.streamed or None,
        "gen_ai.response.model": attempt.served_model,
        "gen_ai.response.time_to_first_chunk": attempt.ttft_s if attempt.streamed else None,
        "gen_ai.usage.input_tokens": attempt.input_tokens,
        "gen_ai.usage.output_tokens": attempt.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": attempt.cache_read_tokens,
        # The conventions have renamed this one, and back ends know one name or the other.
        "gen_ai.usage.cache_write.input_tokens": attempt.cache_write_tokens,
        "gen_ai.usage.cache_creation.input_tokens": attempt.cache_write_tokens,
        "warmlane.request_id": attempt.request_id,
        "warmlane.kind": attempt.kind,
        "warmlane.tenant": attempt.tenant,
        "warmlane.upstream": attempt.upstream,
        "warmlane.reason": attempt.reason or None,
        "warmlane.held_s": attempt.held_s or None,
        "warmlane.miss_cause": attempt.cause,
        "warmlane.cost_usd": None if cost is None else cost / NANO_PER_USD,
    }

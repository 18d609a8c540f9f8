FROM python:3.11-slim AS build
COPY pyproject.toml README.md LICENSE /source/
COPY src /source/src
RUN python -m venv /opt/warmlane \
    && /opt/warmlane/bin/pip install --no-cache-dir "/source[otel,postgres,valkey]" \
    && mkdir /data

FROM python:3.11-slim
COPY --from=build /opt/warmlane /opt/warmlane
COPY --from=build --chown=65534:65534 /data /data
# /data holds the SQLite ledger, or the rows that wait for PostgreSQL.
ENV PATH=/opt/warmlane/bin:$PATH XDG_DATA_HOME=/data
VOLUME /data
# Debian's `nobody`, as a number so that Kubernetes can tell that it is not root.
USER 65534:65534
EXPOSE 8787
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1:8787'); c.request('GET', '/healthz'); assert c.getresponse().status == 200"]
# With no shell in between, SIGTERM reaches the gateway.
ENTRYPOINT ["warmlane"]
CMD ["serve", "--host", "0.0.0.0", "--log-format", "json"]
